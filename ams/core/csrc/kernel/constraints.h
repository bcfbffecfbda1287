/* Moves a tile's answers onto the model's bounds and conservation laws.

   Answers and weights are [column][HALVES]. docs/formats.md defines the steps, and
   ams/model/constraints.py has the same constants. */

#define PASSES 3
/* The weight of a value that has been clipped, relative to what it had. */
#define HELD 1e-12
/* A pivot this far below its diagonal element belongs to a law that the others already settle. */
#define DEPENDENT 1e-14
/* A law is met if what is left of it is within these shares of its terms and of their atol. */
#define LEFT_OF_TERMS 1e-12
#define LEFT_OF_ATOL 1e-6
/* The error estimate, in tolerances, of a row that cannot be made to meet a law. */
#define UNMET 1e3

/* NaN in `a` stays. */
INLINE Doubles larger(Doubles a, Doubles b) { return either(b > a, b, a); }

INLINE Doubles allowed(const OutputLimits *limits, Doubles value)
{
    return limits->atol + limits->rtol * magnitude(value);
}

INLINE Doubles in_tolerances(Doubles error, const OutputLimits *limits, Doubles value)
{
    return either(error == 0, error, magnitude(error) / allowed(limits, value));
}

INLINE Doubles clipped(const OutputLimits *limits, Doubles value)
{
    value = either(value < limits->low, every(limits->low), value);
    return either(value > limits->high, every(limits->high), value);
}

/* Solves `matrix * x = values` in place, by Gaussian elimination on the lower triangle. */
INLINE void solve_symmetric(Doubles matrix[][MAX_LAWS], Doubles *values, int size)
{
    Doubles diagonal[MAX_LAWS], inverse[MAX_LAWS];
    for (int k = 0; k < size; k++) diagonal[k] = matrix[k][k];
    for (int k = 0; k < size; k++) {
        inverse[k] = either(matrix[k][k] > DEPENDENT * diagonal[k], 1 / matrix[k][k], every(0));
        for (int i = k + 1; i < size; i++) {
            const Doubles factor = matrix[i][k] * inverse[k];
            for (int j = k + 1; j <= i; j++) matrix[i][j] -= factor * matrix[j][k];
            values[i] -= factor * values[k];
        }
    }
    for (int k = size - 1; k >= 0; k--) {
        for (int i = k + 1; i < size; i++) values[k] -= matrix[i][k] * values[i];
        values[k] *= inverse[k];
    }
}

/* One vector of rows: clip, then make the smallest weighted move that meets the laws. With the
   laws' output part A, their value r and the weights W, that move is -W A' (A W A')^-1 r. */
INLINE void project(const Network *network, const Doubles *from_inputs, const Doubles *predicted,
                    Doubles *y, Doubles *weights)
{
    const int n_laws = network->n_laws, pitch = network->n_out + network->n_in + 1;
    Doubles matrix[MAX_LAWS][MAX_LAWS], values[MAX_LAWS];
    for (int i = 0; i < n_laws; i++) {
        values[i] = from_inputs[i];
        for (int j = 0; j <= i; j++) matrix[i][j] = every(0);
    }
    for (int c = 0; c < network->n_out; c++) {
        const double *a = network->laws + c;
        const Doubles inside = clipped(&network->limits[c], y[c]);
        const Doubles size = allowed(&network->limits[c], predicted[c * HALVES]);
        weights[c] = either(inside != y[c], HELD * size * size, weights[c]);
        y[c] = inside;
        for (int i = 0; i < n_laws; i++) {
            if (a[i * pitch] == 0) continue;
            values[i] += a[i * pitch] * inside;
            const Doubles weighted = a[i * pitch] * weights[c];
            for (int j = 0; j <= i; j++) matrix[i][j] += weighted * a[j * pitch];
        }
    }
    solve_symmetric(matrix, values, n_laws);
    for (int c = 0; c < network->n_out; c++) {
        Doubles pull = every(0);
        for (int i = 0; i < n_laws; i++) pull += network->laws[i * pitch + c] * values[i];
        y[c] -= weights[c] * pull;
    }
}

INLINE Masks breaks_a_law(const Network *network, const Doubles *from_inputs, const Doubles *y)
{
    Masks broken = {0};
    for (int i = 0; i < network->n_laws; i++) {
        const double *a = network->laws + i * (network->n_out + network->n_in + 1);
        Doubles left = from_inputs[i], slack = every(0);
        for (int c = 0; c < network->n_out; c++) {
            left += a[c] * y[c * HALVES];
            slack += fabs(a[c]) * (LEFT_OF_TERMS * magnitude(y[c * HALVES]) +
                                   LEFT_OF_ATOL * network->limits[c].atol);
        }
        broken |= magnitude(left) > slack;
    }
    return broken;
}

/* Adds to `errors` the furthest that any output of a row was moved, in tolerances. `scratch` has
   room for two vectors for each output. */
INLINE void constrain(const Network *network, const KernelCall *call, Span span, Doubles *answers,
                      Doubles *scratch, Doubles *errors)
{
    const int n_in = network->n_in, n_out = network->n_out, pitch = n_out + n_in + 1;
    Doubles from_inputs[HALVES][MAX_LAWS], x[HALVES];
    for (int i = 0; i < network->n_laws; i++)
        for (int h = 0; h < span.halves; h++)
            from_inputs[h][i] = every(network->laws[i * pitch + n_out + n_in]);
    for (int c = 0; c < n_in && network->n_laws; c++) {
        load(&call->inputs[c], span, x);
        for (int i = 0; i < network->n_laws; i++)
            for (int h = 0; h < span.halves; h++)
                from_inputs[h][i] += network->laws[i * pitch + n_out + c] * x[h];
    }

    Doubles *y = scratch, *weights = scratch + n_out;
    for (int h = 0; h < span.halves; h++) {
        Doubles *predicted = answers + h, moved = every(0);
        for (int c = 0; c < n_out; c++) {
            const Doubles size = allowed(&network->limits[c], y[c] = predicted[c * HALVES]);
            weights[c] = size * size;
        }
        for (int pass = 0; pass < PASSES && network->n_laws; pass++)
            project(network, from_inputs[h], predicted, y, weights);
        for (int c = 0; c < n_out; c++) {
            const OutputLimits *limits = &network->limits[c];
            const Doubles before = predicted[c * HALVES], after = clipped(limits, y[c]);
            moved = larger(moved, in_tolerances(after - before, limits, before));
            predicted[c * HALVES] = after;
        }
        errors[h] += either(breaks_a_law(network, from_inputs[h], predicted), every(UNMET), moved);
    }
}
