#include "executor/workspace.h"

#include <stdlib.h>

/* The number of misses wavers from call to call, and that should not cost an allocation. */
#define HEADROOM(bytes) ((bytes) + (bytes) / 4)
#define PAGE 4096
#define KEPT_SCRATCH_BYTES (4 << 20)

BufferSource buffer_source;

void *grow_scratch(ScratchMemory *scratch, size_t bytes)
{
    free(scratch->memory);
    scratch->bytes = padded(HEADROOM(bytes) + 1, 64);
    if ((scratch->memory = aligned_alloc(64, scratch->bytes))) return scratch->memory;
    scratch->bytes = 0;
    return fail(AMS_ERROR_OTHER, "there are no %zu bytes of memory for a call", bytes), NULL;
}

static void release(Buffer *buffer)
{
    if (buffer->memory) buffer_source.release(buffer);
    *buffer = (Buffer){0};
}

char *workspace_buffer(Workspace *workspace, int slot, size_t bytes, const char *domain,
                       const char *name, int index)
{
    if (slot >= workspace->n_buffers) {
        workspace->buffers = resize(workspace->buffers, sizeof(Buffer) * ((size_t)slot + 1));
        while (workspace->n_buffers <= slot)
            workspace->buffers[workspace->n_buffers++] = (Buffer){0};
    }
    Buffer *buffer = &workspace->buffers[slot];
    if (buffer->memory && bytes <= buffer->bytes) return buffer->memory;
    release(buffer);
    buffer->bytes = (HEADROOM(bytes) / PAGE + 1) * PAGE;
    OWNED char *use = index < 0 ? format_text("%s: %s", domain, name)
                                : format_text("%s: %s[%d]", domain, name, index);
    if (buffer_source.allocate(buffer, use)) *buffer = (Buffer){0};
    return buffer->memory;
}

void workspace_release_buffers(Workspace *workspace, int first)
{
    while (workspace->n_buffers > first) release(&workspace->buffers[--workspace->n_buffers]);
}

void workspace_trim(Workspace *workspace, bool all)
{
    for (int slot = all ? 0 : SCRATCH_DRAWN; slot < SCRATCHES; slot++)
        if (all || workspace->scratch[slot].bytes > KEPT_SCRATCH_BYTES) {
            free(workspace->scratch[slot].memory);
            workspace->scratch[slot] = (ScratchMemory){0};
        }
}

void workspace_end_lease(Workspace *workspace)
{
    RateLease *lease = &workspace->lease;
    if (lease->uncounted_rows)
        auditor_count(&workspace->model->record->auditor, lease->uncounted_rows, 0, lease->rate);
    lease->uncounted_rows = 0;
    lease->calls_left = 0;
}

void workspace_use_model(Workspace *workspace, ActiveModel *model)
{
    if (model == workspace->model) return;
    workspace_end_lease(workspace);
    active_model_release(workspace->model);
    workspace->model = active_model_retain(model);
    workspace->has_gate = false;
    workspace->unlocked_rows_left = 0;
}
