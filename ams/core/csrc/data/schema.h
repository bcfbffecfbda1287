/* The fields of a domain, as far as a rank needs to compare them. docs/formats.md has their
   JSON. */
#ifndef AMS_SCHEMA_H
#define AMS_SCHEMA_H

#include "base/json.h"

#define MAX_COLUMNS 4096

/* A model's inputs are the ins and then the inouts. Its outputs are the outs and then the
   inouts. */
typedef enum { INS, INOUTS, OUTS, KINDS } FieldKind;
extern const char *const KIND_NAMES[KINDS];

typedef struct {
    char *name;
    int width; /* its number of columns */
} Field;

typedef struct {
    Field *fields[KINDS];
    int counts[KINDS];
    int columns[KINDS], n_inputs, n_outputs;
    char *context; /* a digest of the arguments that a wrapped function takes beside its fields */
    bool flat;     /* the columns came without a division into fields */
    bool compiled; /* the program is in C, C++ or Fortran */
} Schema;

/* NULL, with an error, if it is malformed or has too few or too many columns. */
Schema *schema_from_json(const Json *json);
void schema_free(Schema *schema);

/* A new string that says how these fields depart from `known`, or NULL. Names may differ. */
char *schema_difference(const Schema *schema, const Schema *known);

/* Whether the arguments beside the fields are the ones that `known` was made with. */
bool schema_same_context(const Schema *schema, const Schema *known);

#endif
