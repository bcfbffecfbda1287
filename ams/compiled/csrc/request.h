/* The arguments of one call from compiled code. */
#ifndef AMS_REQUEST_H
#define AMS_REQUEST_H

#include "executor/native.h"

typedef struct {
    AMSExecutor executor;
    int row_dims;
    DomainCFn physics;
    void *args;
    Fields fields;
} Request;

#define REQUIRE(pointer) \
    if (!(pointer)) return fail(AMS_ERROR_INPUT, #pointer " is a null pointer")

/* Sets the error for physics that has returned `code`. `failures` was `failure_count()` before it
   ran. */
int physics_failed(int code, unsigned failures);

/* Checks every tensor before any of its memory is touched. Returns a status. */
int check_request(const Request *request, bool *on_device);

#endif
