/* The model as a continuous function, for implicit solvers. The including file names the entry
   PREDICT_SMOOTH, and has included predict.h.

   It differs from predict.h in four ways. All is in float64, so that a solver can take differences.
   No neighbour corrects an answer. The laws are met before the bounds, since holding a clipped
   value would make a step. And a refused row gets a weight, which falls from 1 to 0 over a band
   beyond the gate: executor/blending.c blends the prediction into the physics with it.

   Rows go through one by one, with a layer's outputs in the lanes. */

/* The bands. A score that is the log of an error has one of SCORE_BAND, and any other a share of
   the threshold. That of the guard's box is in scales of an input, and that of the leverage a
   share of its limit. */
#define SCORE_BAND 1.0
#define RAW_SCORE_BAND 0.25
#define BOX_BAND 0.1
#define LEVERAGE_BAND 1.0

typedef struct {
    Doubles *features, *hidden[2], *results, *spare; /* each as wide as the widest layer */
    Doubles *answers;                                /* [column][HALVES], as `constrain` has them */
    Doubles *for_constraints;
    OutputLimits *unbounded;
} RowScratch;

INLINE RowScratch lay_out_row(const Network *network, const KernelCall *call)
{
    Doubles *at = (Doubles *)call->scratch;
    const size_t size = network->widest / HALF, n_out = (size_t)network->n_out;
    Doubles *answers = at + 5 * size, *rest = answers + n_out * HALVES;
    return (RowScratch){
        at,   {at + size, at + 2 * size},        at + 3 * size, at + 4 * size, answers,
        rest, (OutputLimits *)(rest + 2 * n_out)};
}

static inline double activate_double(const Layer *layer, double x)
{
    const double p = layer->parameter;
    switch (layer->activation) {
    case LEAKY_RELU: return x < 0 ? p * x : x;
    case TANH: return tanh(x);
    case SIGMOID: return 1 / (1 + exp(-x));
    case GELU: return 0.5 * x * erfc(-M_SQRT1_2 * x);
    case GELU_TANH: return x / (1 + exp(-2 * M_2_SQRTPI * M_SQRT1_2 * (x + 0.044715 * x * x * x)));
    case SOFTPLUS: return fmax(p * x, 0) / p + log1p(exp(-fabs(p * x))) / p;
    default: return x > 0 ? x : p * expm1(x);
    }
}

static TARGET void apply_in_doubles(const Layer *layer, const Doubles *in, Doubles *out)
{
    enum { AT_ONCE = LINE / HALF };
    const size_t pitch = padded((size_t)layer->n_out, LINE) / HALF;
    for (size_t v = 0; v < pitch; v += AT_ONCE) {
        const HalfFloats *weights = (const HalfFloats *)layer->lines + v;
        Doubles sums[AT_ONCE];
        for (int i = 0; i < AT_ONCE; i++) sums[i] = __builtin_convertvector(weights[i], Doubles);
        for (int k = 0; k < layer->n_in; k++) {
            weights += pitch;
            for (int i = 0; i < AT_ONCE; i++)
                sums[i] += __builtin_convertvector(weights[i], Doubles) * ((const double *)in)[k];
        }
        for (int i = 0; i < AT_ONCE; i++) out[v + i] = sums[i];
    }
    if (layer->activation == SILU)
        for (size_t v = 0; v < pitch; v++) out[v] /= 1 + exponential(-out[v]);
    else if (layer->activation != NONE)
        for (int j = 0; j < layer->n_out; j++)
            ((double *)out)[j] = activate_double(layer, ((double *)out)[j]);
}

/* Runs layers from `in`, writing to `a` and `b` in turn. Returns the one with the result. */
INLINE Doubles *apply_chain(const Layer *layers, int count, Doubles *in, Doubles *a, Doubles *b)
{
    for (int i = 0; i < count; i++) {
        Doubles *out = i % 2 ? b : a;
        apply_in_doubles(&layers[i], in, out);
        in = out;
    }
    return in;
}

/* What is known of one row. `beyond` is how far it is outside the guard, in bands. */
typedef struct {
    double score, error, leverage, beyond;
    bool bad_input, novel;
} RowJudgement;

INLINE void read_row(const Network *network, const KernelCall *call, ptrdiff_t row,
                     double *features, RowJudgement *found)
{
    for (int c = 0; c < network->n_in; c++) {
        const InputColumn *column = &network->inputs[c];
        const double x = read_cell(&call->inputs[c], row), w = transform_input(column, x);
        features[c] = (w - column->shift) / column->scale;
        found->bad_input |= !isfinite(x);
        if (!(x < column->low || x > column->high)) continue;
        const double edge = transform_input(column, x < column->low ? column->low : column->high);
        found->novel = true;
        found->beyond += fabs((w - edge) / column->scale) / BOX_BAND;
    }
}

/* Fills `scratch.answers` with the network's answers, or with the mean of an ensemble's. */
INLINE void evaluate_row(const Network *network, const KernelCall *call, Span span,
                         RowScratch scratch, RowJudgement *found)
{
    Doubles *const *buffers = scratch.hidden;
    const int last = network->n_body - 1;
    const Layer *further = network->layers + network->n_body;
    Doubles *hidden = apply_chain(network->layers, last, scratch.features, buffers[0], buffers[1]);
    const double *results = (double *)scratch.results, *second = NULL;
    apply_in_doubles(&network->layers[last], hidden, scratch.results);
    if (network->n_estimator) {
        const Layer *whitening = further + network->n_estimator;
        Doubles *free = hidden == buffers[0] ? buffers[1] : buffers[0];
        found->score =
            apply_chain(further, network->n_estimator, hidden, free, scratch.spare)[0][0];
        apply_in_doubles(whitening, hidden, free);
        for (int j = 0; j < whitening->n_out; j++)
            found->leverage += ((double *)free)[j] * ((double *)free)[j];
    } else if (network->n_second) {
        second = (double *)apply_chain(further, network->n_second, scratch.features, buffers[0],
                                       buffers[1]);
    } else {
        found->score = results[network->n_out];
    }
    for (int c = 0; c < network->n_out; c++) {
        Doubles values[HALVES];
        values[0] = every(second ? second[c] : results[c]), values[0][0] = results[c];
        decode_doubles(network->outputs[c], call, (Span){span.start, 1, 1}, values);
        double answer = values[0][0];
        if (second) {
            const double other =
                network->outputs[c].is_integer != 0 ? rint(values[0][1]) : values[0][1];
            const Doubles mean = every(0.5 * answer + 0.5 * other);
            const Doubles apart = in_tolerances(every(answer - other), &network->limits[c], mean);
            found->error = larger(every(found->error), apart)[0];
            answer = network->outputs[c].is_integer != 0 ? rint(mean[0]) : mean[0];
        }
        scratch.answers[c * HALVES] = every(answer);
    }
}

/* Adds the distance that the laws and the bounds move the answers to the error, and that to the
   score. */
INLINE void constrain_row(const Network *network, const KernelCall *call, Span span,
                          RowScratch scratch, RowJudgement *found)
{
    Network unbounded = *network;
    unbounded.limits = scratch.unbounded;
    Doubles errors[HALVES] = {every(found->error)}, moved = every(0);
    if (network->n_laws)
        constrain(&unbounded, call, span, scratch.answers, scratch.for_constraints, errors);
    for (int c = 0; c < network->n_out; c++) {
        const OutputLimits *limits = &network->limits[c];
        const Doubles before = scratch.answers[c * HALVES], after = clipped(limits, before);
        moved = larger(moved, in_tolerances(after - before, limits, before));
        scratch.answers[c * HALVES] = isfinite(before[0]) ? after : before;
    }
    const double score = log(errors[0][0] + moved[0] + LEAST_ERROR);
    if (!network->n_estimator || !(score <= found->score))
        found->score = fmin(score, log(MOST_ERROR));
}

TARGET ptrdiff_t PREDICT_SMOOTH(const Network *network, const KernelCall *call)
{
    const RowScratch scratch = lay_out_row(network, call);
    for (int c = 0; network->limits && c < network->n_out; c++)
        scratch.unbounded[c] =
            (OutputLimits){network->limits[c].rtol, network->limits[c].atol, -INFINITY, INFINITY};
    const double band = network->n_estimator || network->n_second
                            ? SCORE_BAND
                            : RAW_SCORE_BAND * fabs(call->threshold);
    const double most_leverage = fmax(network->limit, 1);
    ptrdiff_t misses = 0;
    for (ptrdiff_t row = 0; row < call->rows; row++) {
        const Span span = {row, 1, 1};
        RowJudgement found = {0};
        read_row(network, call, row, (double *)scratch.features, &found);
        evaluate_row(network, call, span, scratch, &found);
        if (network->limits) constrain_row(network, call, span, scratch, &found);
        if (found.leverage > 1) found.score += network->gain * log(found.leverage);
        if (found.leverage > most_leverage)
            found.novel = true,
            found.beyond += (found.leverage / most_leverage - 1) / LEVERAGE_BAND;

        bool finite = isfinite(found.score);
        for (int c = 0; c < network->n_out; c++) {
            const double answer = scratch.answers[c * HALVES][0];
            finite &= fabs(answer) <= largest_value(call->outputs[c].dtype);
            write_cell(&call->outputs[c], row, answer);
        }
        const bool sure = found.score < call->threshold;
        call->verdicts[row] = found.bad_input ? NOT_FINITE
                              : found.novel   ? NOVEL
                              : !finite       ? NOT_FINITE
                              : sure          ? ACCEPTED
                                              : UNCERTAIN;
        call->scores[row] = (float)found.score;
        misses += call->verdicts[row] != ACCEPTED;
        if (call->weights)
            call->weights[row] =
                found.bad_input || !finite
                    ? 0
                    : fade_out(found.beyond) *
                          (sure ? 1 : fade_out((found.score - call->threshold) / band));
    }
    return misses;
}
