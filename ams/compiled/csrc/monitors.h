/* A compiled program's own timers and counters. These return a status. With `in_python`, the
   readings go to the interpreter that has the program's executors. */
#ifndef AMS_COMPILED_MONITORS_H
#define AMS_COMPILED_MONITORS_H

#include <stdbool.h>

int start_timer(const char *tag, bool in_python);
int stop_timer(const char *tag, bool in_python);
int add_to_counter(const char *tag, double amount, bool in_python);

#endif
