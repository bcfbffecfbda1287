#include "request.h"

#define MAX_SPAN ((int64_t)1 << 45) /* elements; more than any address space has mapped */

static bool is_known(AMSDType dtype) { return dtype <= AMS_INT64 && dtype != AMS_UNKNOWN_TYPE; }

static const char *name_of(AMSDType dtype)
{
    const char *names[] = {"AMS_SINGLE", "AMS_DOUBLE", "AMS_UNKNOWN_TYPE", "AMS_INT32",
                           "AMS_INT64"};
    return names[is_known(dtype) ? dtype : AMS_UNKNOWN_TYPE];
}

/* What is wrong with a tensor, or NULL. */
static const char *problem_of(const AMSTensor *tensor, int written)
{
    if (tensor->ndim == -1) /* as the Fortran module says it */
        return "has no rank: its elements must be evenly spaced, by a multiple of their size";
    if (tensor->ndim < 1 || tensor->ndim > AMS_MAX_DIMS) return "must have from 1 to 8 axes";
    if (!is_known(tensor->dtype))
        return "must have the dtype AMS_SINGLE or AMS_DOUBLE, or AMS_INT32 or AMS_INT64";
    if (tensor->location < AMS_HOST || tensor->location > AMS_PINNED)
        return "must have the location AMS_HOST, AMS_DEVICE or AMS_PINNED";

    int64_t elements = 1;
    int empty = 0, repeats = 0;
    for (int axis = 0; axis < tensor->ndim; axis++) {
        int64_t length = tensor->shape[axis], stride = tensor->strides[axis];
        if (length < 0) return "has an axis of negative length";
        int64_t span;
        if (__builtin_mul_overflow(elements, length ?: 1, &elements) || elements > MAX_SPAN ||
            __builtin_mul_overflow(stride, length ?: 1, &span) || span > MAX_SPAN ||
            span < -MAX_SPAN)
            return "has a shape or strides that reach beyond any memory";
        empty |= !length;
        repeats |= length > 1 && !stride;
    }
    if (empty) return NULL;
    if (!tensor->data) return "has a null data pointer";
    if ((uintptr_t)tensor->data & (uintptr_t)(dtype_size(tensor->dtype) - 1))
        return "has a data pointer that is not aligned for its dtype";
    return written && repeats ? "has a stride of 0, so its results would overwrite each other"
                              : NULL;
}

int check_request(const Request *request, bool *on_device)
{
    if (!request->physics) return fail(AMS_ERROR_INPUT, "physics is a null pointer");
    bool on_host = *on_device = false;
    for (FieldKind kind = INS; kind < KINDS; kind++) {
        const char *name = KIND_NAMES[kind];
        const AMSTensor *tensors = request->fields.tensors[kind];
        const int count = request->fields.counts[kind];
        if (count < 0) return fail(AMS_ERROR_INPUT, "n_%s is %d", name, count);
        if (count && !tensors)
            return fail(AMS_ERROR_INPUT, "%s is a null pointer, but n_%s is %d", name, name, count);
        for (int i = 0; i < count; i++) {
            const char *problem = problem_of(&tensors[i], kind != INS);
            if (problem) return fail(AMS_ERROR_INPUT, "%s[%d] %s", name, i, problem);
            on_host |= tensors[i].location != AMS_DEVICE;
            *on_device |= tensors[i].location == AMS_DEVICE;
        }
    }
    if (on_host && *on_device)
        return fail(AMS_ERROR_INPUT, "some tensors are on the host and some on a device");
    return AMS_SUCCESS;
}

int physics_failed(int code, unsigned failures)
{
    if (failure_count() == failures)
        return fail(AMS_ERROR_PHYSICS, "the physics returned %d", code);
    /* That error is most likely the cause. */
    return fail(AMS_ERROR_PHYSICS, "the physics returned %d, after this error: %s", code,
                last_error());
}

int AMSTensorView(void *data, AMSDType dtype, int ndim, const int64_t *shape,
                  const int64_t *strides, AMSResourceType location, AMSTensor *tensor)
{
    REQUIRE(tensor);
    *tensor = (AMSTensor){.data = data, .dtype = dtype, .location = location};
    REQUIRE(shape);
    tensor->ndim = ndim;
    uint64_t step = 1; /* it may wrap, for a shape that is then refused */
    for (int axis = ndim > 0 && ndim <= AMS_MAX_DIMS ? ndim - 1 : -1; axis >= 0; axis--) {
        tensor->shape[axis] = shape[axis];
        tensor->strides[axis] = strides ? strides[axis] : (int64_t)step;
        step *= (uint64_t)shape[axis];
    }
    const char *problem = problem_of(tensor, 0);
    return problem ? fail(AMS_ERROR_INPUT, "the tensor %s", problem) : AMS_SUCCESS;
}

int AMSTensorData(const AMSTensor *tensor, AMSDType dtype, int ndim, void **data)
{
    REQUIRE(data);
    *data = NULL;
    REQUIRE(tensor);
    if (tensor->dtype != dtype || tensor->ndim != ndim)
        return fail(AMS_ERROR_INPUT, "the tensor is %s of rank %d, but was taken for %s of rank %d",
                    name_of(tensor->dtype), tensor->ndim, name_of(dtype), ndim);
    *data = tensor->data;
    return AMS_SUCCESS;
}
