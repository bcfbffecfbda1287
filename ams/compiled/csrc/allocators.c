#include "allocators.h"

#include <stdlib.h>

#include "base/host.h"

#define RESOURCES 3

static void *system_allocate(void *context, size_t bytes)
{
    return (void)context, aligned_alloc(64, bytes);
}

static void system_free(void *context, void *memory) { (void)context, free(memory); }

/* Only the first is ever called here: buffers on a device are Python's. */
static const Allocator BUILT_IN[RESOURCES] = {
    {AMS_HOST, "HOST", .allocate = system_allocate, .release = system_free},
    {AMS_DEVICE, .name = "DEVICE"},
    {AMS_PINNED, .name = "PINNED"},
};
static const char *const RESOURCE_NAMES[RESOURCES] = {"host", "device", "pinned"};

static Allocator *_Atomic registered;
static const char *_Atomic chosen[RESOURCES];

static int check_resource(AMSResourceType resource)
{
    if (resource >= AMS_HOST && resource <= AMS_PINNED) return 0;
    return fail(AMS_ERROR_INPUT, "a resource is AMS_HOST, AMS_DEVICE or AMS_PINNED, but got %d",
                resource);
}

/* Of those with this name, or of all: the one with the highest priority, and of equals the
   latest. */
static const Allocator *best(AMSResourceType resource, const char *name)
{
    const Allocator *found =
        !name || !strcmp(name, BUILT_IN[resource].name) ? &BUILT_IN[resource] : NULL;
    for (const Allocator *each = registered; each; each = each->next)
        if (each->resource == resource && (!name || !strcmp(name, each->name)) &&
            (!found || each->priority >= found->priority))
            found = each;
    return found;
}

int allocator_register(Allocator allocator)
{
    if (check_resource(allocator.resource)) return last_status();
    bool printable = allocator.name[strspn(allocator.name, " ")];
    for (const char *at = allocator.name; printable && *at;)
        printable = next_code_point(&at) >= ' ';
    if (!printable)
        return fail(AMS_ERROR_INPUT,
                    "an allocator's name must be printable text in UTF-8, but got '%s'",
                    allocator.name);
    allocator.name = duplicate_text(allocator.name);
    WITH_CORE_LOCK;
    Allocator *_Atomic *end = &registered;
    while (*end) end = &(*end)->next;
    *end = duplicate(&allocator, sizeof allocator);
    buffer_source.epoch++;
    return 0;
}

int allocator_choose(AMSResourceType resource, const char *name)
{
    if (check_resource(resource)) return last_status();
    const Allocator *found = best(resource, name);
    if (found) {
        chosen[resource] = found->name;
        buffer_source.epoch++;
        return 0;
    }
    Text names = {0};
    append(&names, "%s", BUILT_IN[resource].name);
    for (const Allocator *each = registered; each; each = each->next)
        if (each == best(resource, each->name)) append(&names, ", %s", each->name);
    OWNED char *known = names.data;
    return fail(AMS_ERROR_INPUT, "there is no %s allocator named '%s'; there are %s",
                RESOURCE_NAMES[resource], name, known);
}

int allocator_name_in_use(AMSResourceType resource, const char **name)
{
    if (check_resource(resource)) return last_status();
    *name = best(resource, chosen[resource])->name;
    return 0;
}

const Allocator *registered_allocators(void) { return registered; }

const char *chosen_allocator(AMSResourceType resource) { return chosen[resource]; }

int allocate_buffer(Buffer *buffer, const char *use)
{
    const Allocator *allocator = buffer->owner = (void *)best(AMS_HOST, chosen[AMS_HOST]);
    buffer->memory = allocator->allocate(allocator->context, buffer->bytes);
    if (buffer->memory && (uintptr_t)buffer->memory % sizeof(double) == 0) return 0;
    if (buffer->memory) release_buffer(buffer);
    return fail(AMS_ERROR_OTHER, "the host allocator %s gave no %zu bytes for %s: %s",
                allocator->name, buffer->bytes, use,
                buffer->memory ? "the address is not a multiple of 8"
                               : "it returned a null pointer");
}

void release_buffer(Buffer *buffer)
{
    const Allocator *allocator = buffer->owner;
    if (allocator->release) allocator->release(allocator->context, buffer->memory);
}
