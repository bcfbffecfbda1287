#include "uq/zones.h"

#include <stdlib.h>

#include "base/error.h"

/* The constants below were chosen on the examples and the hard cases in benchmarks/. */

/* A new zone is sized to hold at most this share of the rows, judged by a sample of the latest
   audits. Without enough of those, its radius is the default. Radii are in scales of the inputs. */
#define FIRST_SHARE 0.01
#define SAMPLE_ROWS 512
#define LEAST_SAMPLE 32
#define DEFAULT_RADIUS 0.2
#define MAX_RADIUS 2.0
#define LEAST_MARGIN 0.2 /* beyond a zone's counterexamples, as a share of their range */
/* A zone's credit is the number of sound rows that it may still refuse. A counterexample earns
   credit in proportion to its error in tolerances, up to a limit for each and for their sum. */
#define CREDIT_PER_TOLERANCE 3
#define MOST_EARNED 30
#define MOST_SAVED 200
/* An audit stands for many rows, so the zone that it opens gets more: a minimum, and a grant from a
   fund that grows by a share of the accepted rows. */
#define AUDIT_CREDIT 16
#define FIRST_FUND 500
#define MAX_FUND 6000
#define FUND_SHARE 0.005
#define LEAST_GRANT 8
#define NEW_PER_CALL 8
#define ESTABLISHED 8 /* counterexamples, from which a zone counts as a region of its own */

/* One input of a zone. `low`, `high` and `radius` are in the transformed values of the model that
   opened it, and the first two span the counterexamples. The box is in raw values. */
typedef struct {
    InputColumn transform;
    double low, high, radius;
    double box_low, box_high;
} Extent;

typedef struct {
    Extent *extents;
    double credit, counterexamples;
} Zone;

struct ExclusionZones {
    int n_inputs, count;
    Zone zones[MAX_ZONES + NEW_PER_CALL];
    double fund, rows_per_call;
    double *sample; /* a ring of SAMPLE_ROWS audits' inputs */
    int64_t sampled;
};

/* Rows that zones learn from. `owners` has the zone that has taken each row, or one of these. */
enum { FREE = -1, IGNORED = -2 };
typedef struct {
    const ComparedRow *rows;
    int8_t *owners;
    ptrdiff_t count;
} Evidence;

ExclusionZones *zones_new(int n_inputs)
{
    ExclusionZones *zones = NEW(ExclusionZones);
    *zones = (ExclusionZones){.n_inputs = n_inputs, .fund = FIRST_FUND, .rows_per_call = 1};
    zones->sample = resize(NULL, sizeof(double) * SAMPLE_ROWS * (size_t)n_inputs);
    return zones;
}

void zones_free(ExclusionZones *zones)
{
    while (zones->count) free(zones->zones[--zones->count].extents);
    free(zones->sample);
    free(zones);
}

int zones_count(const ExclusionZones *zones) { return zones->count; }

void zones_copy_boxes(const ExclusionZones *zones, double *boxes)
{
    for (int z = 0; z < zones->count; z++, boxes += 2 * zones->n_inputs)
        for (int c = 0; c < zones->n_inputs; c++) {
            boxes[c] = zones->zones[z].extents[c].box_low;
            boxes[zones->n_inputs + c] = zones->zones[z].extents[c].box_high;
        }
}

void zones_note_audit(ExclusionZones *zones, const double *inputs, double accepted, double rate)
{
    double *slot = zones->sample + zones->sampled++ % SAMPLE_ROWS * zones->n_inputs;
    memcpy(slot, inputs, sizeof(double) * (size_t)zones->n_inputs);
    zones->rows_per_call = accepted;
    zones->fund = fmin(zones->fund + FUND_SHARE / rate, MAX_FUND);
}

static bool contains(const Zone *zone, const double *inputs, int n_inputs)
{
    for (int c = 0; c < n_inputs; c++)
        if (!(inputs[c] >= zone->extents[c].box_low && inputs[c] <= zone->extents[c].box_high))
            return false;
    return true;
}

/* Sets the box from the counterexamples. Its margins shrink as the evidence grows. */
static void reshape(Zone *zone, int n_inputs)
{
    const double spread = fmax(LEAST_MARGIN, fmin(1, 4 / zone->counterexamples));
    for (Extent *e = zone->extents; e < zone->extents + n_inputs; e++) {
        const double margin = e->radius / zone->counterexamples + (e->high - e->low) * spread;
        const double a = untransform_input(&e->transform, e->low - margin);
        const double b = untransform_input(&e->transform, e->high + margin);
        e->box_low = fmin(a, b), e->box_high = fmax(a, b);
    }
}

/* Takes the free rows inside a zone, and those that its growth brings inside. */
static void absorb(ExclusionZones *zones, int index, Evidence evidence)
{
    Zone *zone = &zones->zones[index];
    for (;;) {
        double balance = zone->credit, violations = 0;
        for (ptrdiff_t i = 0; i < evidence.count; i++) {
            const ComparedRow *row = &evidence.rows[i];
            if (evidence.owners[i] != FREE || !contains(zone, row->inputs, zones->n_inputs))
                continue;
            evidence.owners[i] = (int8_t)index;
            const bool violated = row->error > 1;
            balance += violated ? fmin(CREDIT_PER_TOLERANCE * row->error, MOST_EARNED) : -1;
            violations += violated;
            for (int c = 0; violated && c < zones->n_inputs; c++) {
                Extent *e = &zone->extents[c];
                const double value = transform_input(&e->transform, row->inputs[c]);
                e->low = fmin(e->low, value), e->high = fmax(e->high, value);
            }
        }
        zone->credit = fmin(balance, fmax(zone->credit, MOST_SAVED));
        if (zone->credit <= 0 || !violations) return;
        zone->counterexamples += violations;
        reshape(zone, zones->n_inputs);
    }
}

static int compare_numbers(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* That of a cube around a new zone which one call does not fill with more rows than half its
   credit. */
static double first_radius(const ExclusionZones *zones, const Zone *zone)
{
    const int sampled = zones->sampled < SAMPLE_ROWS ? (int)zones->sampled : SAMPLE_ROWS;
    double distances[SAMPLE_ROWS];
    int count = 0;
    for (int i = 0; i < sampled; i++) {
        double distance = 0;
        for (int c = 0; c < zones->n_inputs; c++) {
            const Extent *e = &zone->extents[c];
            const double value =
                transform_input(&e->transform, zones->sample[i * zones->n_inputs + c]);
            distance = fmax(distance, fabs(value - e->low) / e->transform.scale);
        }
        if (distance > 0) distances[count++] = distance;
    }
    const double wanted = sampled * fmin(FIRST_SHARE, zone->credit / (2 * zones->rows_per_call));
    const int nearest = (int)fmax(1, round(wanted));
    if (sampled < LEAST_SAMPLE || count < nearest) return DEFAULT_RADIUS;
    qsort(distances, (size_t)count, sizeof *distances, compare_numbers);
    return fmin(distances[nearest - 1] * pow(wanted / nearest, 1.0 / zones->n_inputs), MAX_RADIUS);
}

/* Opens a zone at the worst free row, with `least_credit` and a grant of at most `most_granted`.
   Returns false if no free row violates. */
static bool open_zone(ExclusionZones *zones, const InputColumn *columns, Evidence evidence,
                      double least_credit, double most_granted)
{
    const ComparedRow *worst = NULL;
    for (ptrdiff_t i = 0; i < evidence.count; i++)
        if (evidence.owners[i] == FREE && evidence.rows[i].error > (worst ? worst->error : 1))
            worst = &evidence.rows[i];
    if (!worst) return false;
    const double grant = fmin(CREDIT_PER_TOLERANCE * worst->error, fmax(0, most_granted));
    zones->fund -= grant;

    const int index = zones->count++;
    Zone *zone = &zones->zones[index];
    *zone = (Zone){new_array((size_t)zones->n_inputs, sizeof(Extent)), least_credit + grant, 1};
    for (int c = 0; c < zones->n_inputs; c++) {
        const double value = transform_input(&columns[c], worst->inputs[c]);
        zone->extents[c] = (Extent){.transform = columns[c], .low = value, .high = value};
    }
    const double radius = first_radius(zones, zone);
    for (int c = 0; c < zones->n_inputs; c++) zone->extents[c].radius = radius * columns[c].scale;
    reshape(zone, zones->n_inputs);
    evidence.owners[worst - evidence.rows] = (int8_t)index;
    absorb(zones, index, evidence);
    return true;
}

/* Live zones first, and among those the best attested. */
static int compare_zones(const void *first, const void *second)
{
    const Zone *a = first, *b = second;
    if ((a->credit > 0) != (b->credit > 0)) return a->credit > 0 ? -1 : 1;
    const int by_evidence = compare_numbers(&b->counterexamples, &a->counterexamples);
    return by_evidence ?: compare_numbers(&b->credit, &a->credit);
}

/* The fund pays for the rows that a zone has refused beyond its credit. */
static void close_exhausted(ExclusionZones *zones)
{
    qsort(zones->zones, (size_t)zones->count, sizeof(Zone), compare_zones);
    while (zones->count > MAX_ZONES ||
           (zones->count && zones->zones[zones->count - 1].credit <= 0)) {
        const Zone *last = &zones->zones[--zones->count];
        zones->fund += fmin(0, last->credit);
        free(last->extents);
    }
}

void zones_adopt(ExclusionZones *zones, const InputColumn *columns, const double *counterexamples,
                 int count)
{
    OWNED ComparedRow *rows = new_array((size_t)count, sizeof *rows);
    OWNED int8_t *owners = new_array((size_t)count, 1);
    for (int i = 0; i < count; i++, counterexamples += zones->n_inputs + 1) {
        rows[i] =
            (ComparedRow){.error = counterexamples[zones->n_inputs], .inputs = counterexamples};
        owners[i] = FREE;
        for (int z = 0; z < zones->count; z++)
            if (contains(&zones->zones[z], counterexamples, zones->n_inputs)) owners[i] = IGNORED;
    }
    while (zones->fund >= LEAST_GRANT && zones->count < MAX_ZONES) {
        int left = 0;
        for (int i = 0; i < count; i++) left += owners[i] == FREE;
        const double share = fmax(LEAST_GRANT, zones->fund / (1 + left));
        if (!open_zone(zones, columns, (Evidence){rows, owners, count}, 0, share)) break;
    }
    close_exhausted(zones);
}

void zones_update(ExclusionZones *zones, const InputColumn *columns, ComparedRow *rows,
                  ptrdiff_t count, double threshold, bool mark)
{
    OWNED int8_t *owners = new_array((size_t)count, 1);
    const Evidence evidence = {rows, owners, count};
    for (ptrdiff_t i = 0; i < count; i++)
        owners[i] = rows[i].score == INFINITY || rows[i].score < (float)threshold ? FREE : IGNORED;
    for (int z = 0; z < zones->count; z++) absorb(zones, z, evidence);
    for (ptrdiff_t i = 0; i < count; i++) /* another thread may have closed a row's zone */
        if (owners[i] == FREE && rows[i].score == INFINITY) owners[i] = IGNORED;
    for (int opened = 0; opened < NEW_PER_CALL; opened++)
        if (!open_zone(zones, columns, evidence, AUDIT_CREDIT, zones->fund / 2)) break;
    for (ptrdiff_t i = 0; mark && i < count; i++) {
        const Zone *zone = owners[i] < 0 ? NULL : &zones->zones[owners[i]];
        if (zone && zone->credit > 0 && zone->counterexamples >= ESTABLISHED)
            rows[i].score = INFINITY;
    }
    close_exhausted(zones);
}
