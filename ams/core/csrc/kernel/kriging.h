/* Interpolates the members' residuals at one row from a stencil of neighbours, by kriging.

   The residual is modelled as a constant plus a linear function of the features, both random. With
   s_i the step from the row to neighbour i, in radii, the covariance of two neighbours' residuals
   is 1 + A_ij, where A_ij = s_i . s_j, and that of a neighbour's and the row's own is 1. Then
   (Cressie, Statistics for Spatial Data, chapter 3):

     q = 1' A^-1 1, which is 1 / d^2 for one neighbour at a distance d
     the weights are A^-1 1 / (1 + q)
     the variance that is left is 1 / (1 + q)

   This is in float64, since A is nearly singular wherever neighbours lie in a plane. */

/* The share of a neighbour's A_ii that no plane explains. On methane, reactive transport and a
   counter-flow flame, shares from 1e-4 to 1e-3 did about equally well. */
#define NUGGET 3e-4

typedef struct {
    int size;
    int slots[MAX_STENCIL];
    /* `factor[j][i]`, for i >= j, is L_ij of the Cholesky factorisation A = L L'. */
    _Alignas(64) double factor[MAX_STENCIL][MAX_STENCIL];
} Stencil;

/* `features` are the row's, TILE apart. No neighbour may coincide with it. */
INLINE void factorise(const Network *network, const float *features, Stencil *stencil)
{
    const Neighbours *known = network->neighbours;
    const int size = stencil->size, vectors = (size + HALF - 1) / HALF;
    memset(stencil->factor, 0, (size_t)size * sizeof stencil->factor[0]);
    _Alignas(64) double steps[MAX_STENCIL] = {0};
    for (int c = 0; c < network->n_in; c++) {
        for (int i = 0; i < size; i++)
            steps[i] = (double)known->features[(size_t)stencil->slots[i] * network->n_in + c] -
                       features[c * TILE];
        for (int j = 0; j < size; j++)
            for (int v = j / HALF; v < vectors; v++)
                ((Doubles *)stencil->factor[j])[v] += steps[j] * ((Doubles *)steps)[v];
    }
    const double scale = (1 - NUGGET) / ((double)known->radius * known->radius);
    for (int j = 0; j < size; j++) {
        stencil->factor[j][j] /= 1 - NUGGET;
        for (int v = j / HALF; v < vectors; v++) {
            Doubles sum = scale * ((Doubles *)stencil->factor[j])[v];
            for (int k = 0; k < j; k++)
                sum -= stencil->factor[k][j] * ((Doubles *)stencil->factor[k])[v];
            ((Doubles *)stencil->factor[j])[v] = sum;
        }
        const double inverse = 1 / sqrt(stencil->factor[j][j]);
        for (int v = j / HALF; v < vectors; v++) ((Doubles *)stencil->factor[j])[v] *= inverse;
    }
}

/* Replaces `values`, a vector for each neighbour, with L^-1 times them. */
INLINE void whiten(const Stencil *stencil, Doubles *values)
{
    for (int j = 0; j < stencil->size; j++) {
        const Doubles solved = values[j] *= 1 / stencil->factor[j][j];
        for (int i = j + 1; i < stencil->size; i++) values[i] -= stencil->factor[j][i] * solved;
    }
}

/* Corrects the row's results, which are TILE apart, and returns q. The members end as far apart as
   their own corrections leave them, plus the standard error of the interpolation: that shows
   residuals which no plane fits, as at a jump, even where both members have the same. */
static TARGET __attribute__((noinline)) double interpolate(const Network *network,
                                                           const float *features, Stencil *stencil,
                                                           float *first, float *second)
{
    const int size = stencil->size, n_out = network->n_out;
    factorise(network, features, stencil);
    Doubles ones[MAX_STENCIL], means[MAX_STENCIL], gaps[MAX_STENCIL];
    for (int i = 0; i < size; i++) ones[i] = every(1);
    whiten(stencil, ones);
    double q = 0;
    for (int i = 0; i < size; i++) q += ones[i][0] * ones[i][0];

    for (int start = 0; start < n_out; start += HALF) {
        for (int i = 0; i < size; i++) {
            /* The ring has room for a whole vector beyond its end. */
            const float *residuals =
                network->neighbours->residuals + (size_t)stencil->slots[i] * 2 * n_out + start;
            HalfFloats a, b;
            memcpy(&a, residuals, sizeof a), memcpy(&b, residuals + n_out, sizeof b);
            means[i] = __builtin_convertvector(0.5f * a + 0.5f * b, Doubles);
            gaps[i] = __builtin_convertvector(a - b, Doubles);
        }
        whiten(stencil, means), whiten(stencil, gaps);
        Doubles mean = {0}, gap = {0}, squares = {0};
        for (int i = 0; i < size; i++)
            mean += ones[i] * means[i], gap += ones[i] * gaps[i], squares += means[i] * means[i];
        const Doubles variance = (squares - mean * mean / (1 + q)) / (size * (1 + q));
        mean /= 1 + q, gap /= 1 + q;
        for (int c = 0; c < HALF && start + c < n_out; c++) {
            float *a = first + (start + c) * TILE, *b = second + (start + c) * TILE;
            const double middle = 0.5 * *a + 0.5 * *b + mean[c];
            const double apart = fabs(*a - *b + gap[c]) + sqrt(fabs(variance[c]));
            *a = (float)(middle + 0.5 * apart), *b = (float)(middle - 0.5 * apart);
        }
    }
    return q;
}
