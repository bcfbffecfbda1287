/* The allocators that a compiled program has registered. docs/memory.md says which one is used. */
#ifndef AMS_ALLOCATORS_H
#define AMS_ALLOCATORS_H

#include "executor/workspace.h"

/* A registration lasts as long as the process. */
typedef struct Allocator {
    AMSResourceType resource;
    char *name;
    AMSAllocateFn allocate;
    AMSFreeFn release;
    void *context;
    int priority;
    struct Allocator *_Atomic next; /* registered later */
} Allocator;

/* These three return a status. The first takes a copy, and the last one's name is a constant. */
int allocator_register(Allocator allocator);
int allocator_choose(AMSResourceType resource, const char *name);
int allocator_name_in_use(AMSResourceType resource, const char **name);

/* For passing them on to Python: the first registration, and the chosen name or NULL. */
const Allocator *registered_allocators(void);
const char *chosen_allocator(AMSResourceType resource);

/* The core's `BufferSource`. */
int allocate_buffer(Buffer *buffer, const char *use);
void release_buffer(Buffer *buffer);

#endif
