/* The log of a compiled program, in the form that ams/logs.py gives that of a Python program. */
#ifndef AMS_LOG_H
#define AMS_LOG_H

#include "base/host.h"

/* Applies AMS_LOG_LEVEL, AMS_LOG_DIR and AMS_LOG_PREFIX. */
void configure_log(void);

void write_log(LogLevel level, const char *message);

#endif
