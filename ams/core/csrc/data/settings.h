/* What a rank reads from its environment. docs/commands.md lists the variables. */
#ifndef AMS_SETTINGS_H
#define AMS_SETTINGS_H

#include <stdint.h>

#include "base/error.h"

typedef enum { MODE_LEARN, MODE_COLLECT, MODE_FROZEN, MODE_OFF } Mode;
extern const char *const MODE_NAMES[4];

/* Strings are owned and never NULL; one that is not set is empty. Paths are absolute. */
typedef struct {
    char *store, *broker, *namespace_name, *spool, *run;
    char *kernel; /* as AMS_KERNEL names it */
    double spool_bytes;
    double collect_rate; /* rows a second, or infinity */
    Mode mode;
    int rank, ranks;
} Settings;

/* Returns a status. Whatever that is, `settings_free` must follow. */
int settings_from_environment(Settings *settings);

Settings settings_copy(const Settings *settings);
void settings_free(Settings *settings);
bool settings_equal(const Settings *a, const Settings *b);

/* Whether rows and reports have anywhere to go. */
bool settings_connect(const Settings *settings);

/* This process's rank under Flux, MPI or Slurm, or 0. */
int detect_rank(void);

/* The variable's value, or "". */
const char *variable(const char *name);

/* Reads a variable that holds a finite number above 0. `amount` stays as it is if that is unset. */
int read_amount(const char *name, double *amount);

/* A new string: where frames wait while the broker cannot take them. `store` may be empty. */
char *spool_folder(const char *store);

#endif
