/* The error that a user accepts. */
#ifndef AMS_TOLERANCE_H
#define AMS_TOLERANCE_H

#include "data/schema.h"

/* At most `risk` of the answers may miss the physics by more than atol + rtol * |physics|.
   As stated, each list has one value, one for each output field, or one for each column. */
typedef struct {
    double *rtol, *atol;
    int n_rtol, n_atol;
    double risk;
} Tolerance;

/* These return a new tolerance, or NULL with an error that says what is unusable. */
Tolerance *tolerance_new(const double *rtol, int n_rtol, const double *atol, int n_atol,
                         double risk);
Tolerance *tolerance_from_json(const Json *json);
Tolerance *tolerance_by_column(const Tolerance *tolerance, const Schema *schema);

/* These accept NULL. */
Tolerance *tolerance_copy(const Tolerance *tolerance);
void tolerance_free(Tolerance *tolerance);
bool tolerance_equal(const Tolerance *a, const Tolerance *b);
void append_tolerance_json(Text *text, const Tolerance *tolerance);

/* Sets `*stated` to what AMS_TOLERANCES says of the domain, or to NULL. Returns a status. */
int tolerance_from_environment(const char *domain, Tolerance **stated);

/* The rest need one value for each column. */

/* Whether an answer that keeps `tolerance` also keeps `wanted`. */
bool tolerance_covers(const Tolerance *tolerance, const Tolerance *wanted);

/* An answer's error in tolerances. Above 1 it is a violation. For a NaN it is infinite. */
static inline double error_in_tolerances(const Tolerance *tolerance, int column, double answer,
                                         double physics)
{
    const double error = fabs(answer - physics);
    if (error == 0) return 0;
    const double ratio =
        error / (tolerance->atol[column] + tolerance->rtol[column] * fabs(physics));
    return isnan(ratio) ? INFINITY : ratio;
}

#endif
