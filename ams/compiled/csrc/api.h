/* Whether the library has been started, and who has its models and executors. */
#ifndef AMS_API_H
#define AMS_API_H

typedef enum { STOPPED, IN_CORE, IN_PYTHON } LibraryState;
extern _Atomic LibraryState library_state;

#define REQUIRE_STARTED()         \
    if (library_state == STOPPED) \
    return fail(AMS_ERROR_INPUT, "call AMSInit first, and check that it returns 0")

#endif
