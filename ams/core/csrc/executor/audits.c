#include "executor/audits.h"

#include "base/host.h"

#define CONFIDENT_SCORE log(0.2) /* a lower one expects an error well within the tolerance */

double choose_audit_rate(Call *call)
{
    RateLease *lease = &call->workspace->lease;
    if (!call->misses && lease->calls_left && lease->rows == call->rows) {
        lease->calls_left--;
        lease->uncounted_rows += (double)call->rows;
        return lease->rate;
    }
    WITH_CORE_LOCK;
    workspace_end_lease(call->workspace);
    Auditor *auditor = &call->model->record->auditor;
    const double wanted = auditor_rate(auditor, (double)call->rows, (double)call->misses);
    /* A smooth call draws more, so that its `accounted_rate` is the wanted one. */
    const double rate = !call->smooth ? wanted : wanted < 0.5 ? wanted / (1 - wanted) : 1;
    auditor_count(auditor, (double)call->rows, (double)call->misses, rate);
    *lease = (RateLease){rate, call->rows, call->misses ? 0 : UNLOCKED_ROWS / call->rows,
                         .random = {random_bits(&call->model->history->seeds)}};
    call->workspace->unlocked_rows_left = 0; /* so that the counters hear of the new rate */
    return rate;
}

/* Of a row of the batch, in tolerances. */
static double largest_error(const Tolerance *tolerance, const Batch *batch, ptrdiff_t row)
{
    const int n_outputs = tolerance->n_rtol;
    const double *predicted = batch->predicted + row * n_outputs,
                 *physics = batch->outputs + row * n_outputs;
    double largest = 0;
    for (int c = 0; c < n_outputs; c++) {
        const double error = error_in_tolerances(tolerance, c, predicted[c], physics[c]);
        largest = error > largest ? error : largest;
    }
    return largest;
}

/* Stops every executor of the process from using the call's model. */
static void withdraw(const Call *call)
{
    call->model->record->withdrawn = true;
    if (!atomic_exchange(&call->model->model->withdrawn, true))
        log_message(
            LOG_WARNING,
            "%s: model %u failed its audits (%td of the last %td violated) and is withdrawn",
            call->executor->domain, call->model->model->version, call->violations, call->audits);
}

void judge_first_batch(Call *call)
{
    const ActiveModel *model = call->model;
    const Batch *batch = call->batches;
    call->audits = call->violations = 0;
    for (ptrdiff_t i = 0; i < batch->count; i++)
        if (batch->verdicts[i] == (ACCEPTED | DRAWN)) {
            call->audits++;
            call->violations += largest_error(model->tolerance, batch, i) > 1;
        }
    if (!call->audits) return;

    WITH_CORE_LOCK;
    workspace_end_lease(call->workspace);
    Auditor *auditor = &model->record->auditor;
    call->judgement = auditor_judge(auditor, (double)(call->rows - call->misses), call->audits,
                                    call->violations, accounted_rate(call, call->rate));
    if (call->violations || call->judgement.finding != AUDITS_PASS) model->history->epoch++;
    if (call->judgement.finding != AUDITS_ALARM) return;
    if (!model->adaptation) return withdraw(call);
    threshold_tighten(&model->adaptation->controller);
    auditor_restart(auditor);
}

static ptrdiff_t compare_batch(const Call *call, const Batch *batch, ComparedRow *rows)
{
    /* If the audits did not pass, every row has been compared. */
    const double audit_weight = call->judgement.finding == AUDITS_PASS ? 1 / call->rate : 1;
    const int n_inputs = call->model->adaptation->n_inputs;
    for (ptrdiff_t i = 0; i < batch->count; i++) {
        const int verdict = batch->verdicts[i] & ~DRAWN;
        const bool scored = verdict == ACCEPTED || verdict == UNCERTAIN;
        rows[i] =
            (ComparedRow){scored ? batch->scores[i] : NAN,
                          scored ? largest_error(call->model->tolerance, batch, i) : 0,
                          verdict == ACCEPTED ? audit_weight : 1, batch->inputs + i * n_inputs};
    }
    return batch->count;
}

/* If the physics has computed most of the call, the zones also see the rows that the model is
   confident of, whatever the threshold. Rows in established zones are then kept from the
   threshold's controller: a region that fails is no reason to keep the threshold tight
   elsewhere. */
static void steer(const Call *call, ComparedRow *rows, ptrdiff_t count)
{
    const ActiveModel *model = call->model;
    Adaptation *adaptation = model->adaptation;
    const bool alarm = call->judgement.finding == AUDITS_ALARM;
    if (alarm && fails_at_its_tightest(rows, count, model->tolerance->risk)) return withdraw(call);
    for (ptrdiff_t i = 0; call->audits && i < call->batches->count; i++)
        if (call->batches->verdicts[i] == (ACCEPTED | DRAWN))
            zones_note_audit(adaptation->zones, rows[i].inputs, (double)(call->rows - call->misses),
                             call->rate);

    const bool mostly_compared =
        call->judgement.finding != AUDITS_PASS || 2 * call->misses > call->rows;
    const int zones_before = zones_count(adaptation->zones);
    const bool zones_learn = call->violations || call->excluded || mostly_compared;
    if (zones_learn)
        zones_update(adaptation->zones, model->model->network.inputs, rows, count,
                     mostly_compared ? fmax(call->threshold, CONFIDENT_SCORE) : call->threshold,
                     mostly_compared);
    const double threshold_before = adaptation->controller.threshold;
    threshold_update(&adaptation->controller, rows, count,
                     auditor_escalation(&model->record->auditor));
    if (adaptation->controller.threshold != threshold_before ||
        (zones_learn && (zones_before || zones_count(adaptation->zones))))
        model->history->epoch++;
    if (alarm)
        log_message(LOG_INFO, "%s: audits have tightened model %u", call->executor->domain,
                    model->model->version);
}

int adapt_to_batches(Call *call)
{
    const Batch *batches = call->batches, *end = batches + call->n_batches;
    const size_t most =
        (size_t)(call->n_batches == 2 ? batches[0].count + batches[1].count : batches[0].count);
    ComparedRow *rows = workspace_scratch(call->workspace, SCRATCH_COMPARED, most * sizeof *rows);
    if (!rows) return last_status();
    ptrdiff_t count = 0;
    for (const Batch *batch = batches; batch < end; batch++)
        count += compare_batch(call, batch, rows + count);

    /* The model for a device has no neighbours, and a smooth executor never uses them. */
    const bool remembers =
        model_neighbours(call->model->model) && !call->on_device && !call->executor->smooth;
    for (const Batch *batch = batches; remembers && batch < end; batch++)
        model_remember_rows(call->model->model, batch->inputs, batch->outputs, batch->count);
    WITH_CORE_LOCK;
    steer(call, rows, count);
    for (const Batch *batch = batches; remembers && batch < end; batch++)
        adaptation_add_rows(call->model->adaptation, batch->inputs, batch->outputs, batch->count);
    return 0;
}
