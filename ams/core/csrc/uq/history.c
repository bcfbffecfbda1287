#include "uq/history.h"

#include <stdlib.h>

#include "base/checksums.h"

#define KEPT 8 /* of a domain's histories, and of a history's records, that nothing uses */

static AuditHistory *histories; /* the latest first */

static void forget_old_records(AuditHistory *history, int kept)
{
    for (ModelRecord **link = &history->records, *record; (record = *link);)
        if (record->references || kept-- > 0) {
            link = &record->next;
        } else {
            *link = record->next;
            adaptation_free(record->adaptation);
            free(record);
        }
}

static void forget_old_histories(const char *domain)
{
    int kept = KEPT;
    for (AuditHistory **link = &histories, *history; (history = *link);)
        if (history->references || strcmp(history->domain, domain) || kept-- > 0) {
            link = &history->next;
        } else {
            *link = history->next;
            forget_old_records(history, 0);
            adaptation_free(history->adaptations);
            tolerance_free(history->tolerance);
            settings_free(&history->settings);
            free(history->domain), free(history);
        }
}

static AuditHistory *history_new(const char *domain, const Settings *settings,
                                 const Tolerance *tolerance)
{
    AuditHistory *history = NEW_ALIGNED(AuditHistory);
    history->domain = duplicate_text(domain);
    history->tolerance = tolerance_copy(tolerance);
    history->settings = settings_copy(settings);
    history->budget = budget_new(tolerance->risk);
    OWNED char *seed = format_text("%d %s", settings->rank, domain);
    history->seeds = settings->mode == MODE_FROZEN ? (Random){fingerprint(seed, strlen(seed))}
                                                   : unseeded_random();
    return history;
}

AuditHistory *history_join(const char *domain, const Settings *settings, const Tolerance *tolerance)
{
    AuditHistory **least_used = NULL;
    int matches = 0;
    for (AuditHistory **link = &histories; *link; link = &(*link)->next)
        if (!strcmp((*link)->domain, domain) && tolerance_equal((*link)->tolerance, tolerance) &&
            settings_equal(&(*link)->settings, settings)) {
            matches++;
            if (!least_used || (*link)->open_executors < (*least_used)->open_executors)
                least_used = link;
        }
    const int most = settings->mode == MODE_FROZEN ? 2 : 1;
    AuditHistory *history;
    if (least_used && (matches == most || !(*least_used)->open_executors))
        *least_used = (history = *least_used)->next;
    else
        history = history_new(domain, settings, tolerance);
    history->next = histories;
    histories = history;
    history->references++, history->open_executors++;
    forget_old_histories(domain);
    return history;
}

void history_leave(AuditHistory *history) { history->references--, history->open_executors--; }

ModelRecord *history_record(AuditHistory *history, uint64_t identity)
{
    ModelRecord **link = &history->records;
    while (*link && (*link)->identity != identity) link = &(*link)->next;
    ModelRecord *record = *link;
    if (record) {
        *link = record->next;
    } else {
        record = NEW(ModelRecord);
        record->identity = identity;
        record->auditor = auditor_new(&history->budget, history->settings.ranks);
    }
    record->next = history->records;
    history->records = record;
    record->references++, history->references++;
    forget_old_records(history, KEPT);
    return record;
}

void history_release_record(AuditHistory *history, ModelRecord *record)
{
    record->references--, history->references--;
}

Adaptation *history_adaptation(AuditHistory *history, ModelRecord *record, const LoadedModel *model)
{
    const int n_inputs = model->network.n_in, n_outputs = model->network.n_out;
    Adaptation **link = model->version ? &history->adaptations : &record->adaptation;
    while (*link && ((*link)->n_inputs != n_inputs || (*link)->n_outputs != n_outputs))
        link = &(*link)->next;
    return *link ?: (*link = adaptation_new(history->budget.risk, n_inputs, n_outputs));
}

void histories_after_fork(void) { histories = NULL; }
