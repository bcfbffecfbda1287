/* Exclusion zones: boxes of inputs that go to the physics, since a model is known to fail there.

   A score cannot see what the model has never learnt, such as a small hot spot or a corner where
   the physics fails. So a *counterexample*, a row that the gate accepted and that violated, opens a
   zone around it. The physics then shows the model's error on every row inside: each further
   counterexample reshapes the zone and prolongs its life, and each sound row shortens it.
   docs/promise.md states the method. */
#ifndef AMS_ZONES_H
#define AMS_ZONES_H

#include "kernel/network.h"
#include "uq/compared.h"

#define MAX_ZONES 32

/* A rank's zones for one domain. They outlast its models. */
typedef struct ExclusionZones ExclusionZones;

ExclusionZones *zones_new(int n_inputs);
void zones_free(ExclusionZones *zones);

int zones_count(const ExclusionZones *zones);

/* Writes for each zone its lowest value of each input, and then its highest. */
void zones_copy_boxes(const ExclusionZones *zones, double *boxes);

/* Takes the inputs of an audit, which was drawn at `rate` from a call's `accepted` rows. */
void zones_note_audit(ExclusionZones *zones, const double *inputs, double accepted, double rate);

/* In both of these, `columns` are the input transforms of the model in use. */

/* Opens zones at a model's own counterexamples, each its inputs and then its error. */
void zones_adopt(ExclusionZones *zones, const InputColumn *columns, const double *counterexamples,
                 int count);

/* Learns from the rows that were in a zone, and from those with a score below `threshold`.
   With `mark`, rows in established zones get an infinite score, as if they had been excluded. */
void zones_update(ExclusionZones *zones, const InputColumn *columns, ComparedRow *rows,
                  ptrdiff_t count, double threshold, bool mark);

#endif
