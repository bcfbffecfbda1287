/* The timers and counters with which a user measures other parts of the program. */
#ifndef AMS_MONITORS_H
#define AMS_MONITORS_H

#include "base/json.h"

#define MAX_TAGS 128 /* of timers, and again of counters; further tags count as "(others)" */

typedef struct {
    char *tag;
    int64_t calls;
    double sum, largest;
} Reading;

typedef struct {
    Reading readings[MAX_TAGS + 1];
    int count;
} ReadingTable;

/* It starts as {0}. Not thread-safe. */
typedef struct {
    ReadingTable timers, counters;
    int64_t began_ns;
    uint64_t updates;
} Monitors;

/* Adds seconds to a timer, or else an amount to a counter. */
void monitors_add(Monitors *monitors, bool timer, const char *tag, double amount);

/* The members of a JSON object, without its braces. */
void append_monitors_json(Text *text, const Monitors *monitors);

#endif
