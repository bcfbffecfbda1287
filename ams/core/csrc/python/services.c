/* The parts of the core that the services share with the ranks: settings, names, frames, the
   relay's folder, the spool and the change detector. */
#include "base/host.h"
#include "client/world.h"
#include "data/names.h"
#include "python/types.h"
#include "transport/relay.h"
#include "transport/spool.h"

#define FUNCTION(name) static PyObject *name(PyObject *Py_UNUSED(module), PyObject *args)

/* A failure of the file system, with errno as the core has left it. */
static PyObject *none_or_os_error(int status)
{
    if (!status) Py_RETURN_NONE;
    const int number = errno;
    PyObject *arguments = Py_BuildValue("(iN)", number, take_text(duplicate_text(last_error())));
    if (arguments) PyErr_SetObject(PyExc_OSError, arguments);
    Py_XDECREF(arguments);
    return NULL;
}

static PyObject *py_settings(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    Settings s;
    PyObject *tuple =
        settings_from_environment(&s)
            ? raise_error()
            : Py_BuildValue("(yyyyyyddiii)", s.store, s.broker, s.namespace_name, s.spool, s.run,
                            s.kernel, s.spool_bytes, s.collect_rate, s.mode, s.rank, s.ranks);
    settings_free(&s);
    return tuple;
}

static PyObject *py_detect_rank(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    return PyLong_FromLong(detect_rank());
}

FUNCTION(py_read_amount)
{
    const char *name;
    double amount;
    if (!PyArg_ParseTuple(args, "sd", &name, &amount)) return NULL;
    return read_amount(name, &amount) ? raise_error() : PyFloat_FromDouble(amount);
}

/* For the functions of one byte string. */
#define TEXT_FUNCTION(name, expression)                                  \
    FUNCTION(name)                                                       \
    {                                                                    \
        const char *text;                                                \
        return PyArg_ParseTuple(args, "y", &text) ? (expression) : NULL; \
    }

TEXT_FUNCTION(py_spool_folder, take_text(spool_folder(text)))
TEXT_FUNCTION(py_domain_name_problem, Py_BuildValue("z", domain_name_problem(text)))
TEXT_FUNCTION(py_check_namespace, none_or_error(check_namespace(text)))
TEXT_FUNCTION(py_folder_name, take_text(folder_name(text)))
TEXT_FUNCTION(py_check_kernel, none_or_error(!find_instruction_set(text)))
TEXT_FUNCTION(py_make_private_folder, none_or_os_error(make_private_folder(text)))

static PyObject *py_user_folder(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    return take_text(user_folder());
}

FUNCTION(py_relay_folder)
{
    const char *broker, *namespace_name;
    return PyArg_ParseTuple(args, "yy", &broker, &namespace_name)
               ? take_text(relay_folder(broker, namespace_name))
               : NULL;
}

FUNCTION(py_check_world)
{
    int rank, ranks, size;
    if (!PyArg_ParseTuple(args, "iii", &rank, &ranks, &size)) return NULL;
    check_world(rank, ranks, size ?: linked_world_size());
    Py_RETURN_NONE;
}

FUNCTION(py_seal_frame)
{
    Py_buffer frame;
    const char *producer;
    Py_ssize_t producer_bytes;
    unsigned short kind;
    unsigned long long sequence;
    unsigned rank, header_bytes;
    if (!PyArg_ParseTuple(args, "w*Hy#KII", &frame, &kind, &producer, &producer_bytes, &sequence,
                          &rank, &header_bytes))
        return NULL;
    Envelope *envelope = frame.buf;
    const size_t start = sizeof *envelope + header_bytes;
    const bool fits = (size_t)frame.len >= start && producer_bytes == sizeof envelope->producer;
    if (fits) {
        *envelope = (Envelope){.kind = kind, .sequence = sequence, .rank = rank};
        memcpy(envelope->producer, producer, sizeof envelope->producer);
        seal_frame((Bytes[]){{envelope, sizeof *envelope},
                             {envelope + 1, header_bytes},
                             {(char *)frame.buf + start, (size_t)frame.len - start}},
                   3);
    }
    PyBuffer_Release(&frame);
    return none_or_error(
        fits ? 0 : fail(ERROR_FORMAT, "the frame has no room for its envelope and header"));
}

FUNCTION(py_open_frame)
{
    Py_buffer bytes;
    Py_ssize_t limit;
    Frame frame;
    if (!PyArg_ParseTuple(args, "y*n", &bytes, &limit)) return NULL;
    const int status = ({
        BLOCKING;
        open_frame((Bytes){bytes.buf, (size_t)bytes.len}, (size_t)limit, &frame);
    });
    PyBuffer_Release(&bytes);
    const Envelope *e = &frame.envelope;
    return status ? raise_error()
                  : Py_BuildValue("(Hy#KII)", e->kind, e->producer, (Py_ssize_t)sizeof e->producer,
                                  (unsigned long long)e->sequence, e->rank, e->header_bytes);
}

FUNCTION(py_write_frame)
{
    FrameWriter writer = {0};
    char *frame;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "yy#", &writer.folder, &frame, &size)) return NULL;
    OWNED char *path = write_frame(&writer, &(Bytes){frame, (size_t)size}, 1);
    return none_or_os_error(!path);
}

PyMethodDef PLAIN_FUNCTIONS[] = {
    METHOD("settings_from_environment", py_settings, METH_NOARGS),
    METHOD("detect_rank", py_detect_rank, METH_NOARGS),
    METHOD("read_amount", py_read_amount, METH_VARARGS),
    METHOD("spool_folder", py_spool_folder, METH_VARARGS),
    METHOD("domain_name_problem", py_domain_name_problem, METH_VARARGS),
    METHOD("check_namespace", py_check_namespace, METH_VARARGS),
    METHOD("folder_name", py_folder_name, METH_VARARGS),
    METHOD("check_kernel", py_check_kernel, METH_VARARGS),
    METHOD("user_folder", py_user_folder, METH_NOARGS),
    METHOD("make_private_folder", py_make_private_folder, METH_VARARGS),
    METHOD("relay_folder", py_relay_folder, METH_VARARGS),
    METHOD("check_world", py_check_world, METH_VARARGS),
    METHOD("seal_frame", py_seal_frame, METH_VARARGS),
    METHOD("open_frame", py_open_frame, METH_VARARGS),
    METHOD("write_frame", py_write_frame, METH_VARARGS),
    {0},
};

/* Its methods keep the GIL, which makes them safe among threads. */
typedef struct {
    PyObject_HEAD Spool spool;
} SpoolObject;

static PyObject *spool_object_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    const char *root;
    SpoolObject *self =
        PyArg_ParseTuple(args, "y", &root) ? (SpoolObject *)type->tp_alloc(type, 0) : NULL;
    if (self) self->spool = spool_new(root);
    return (PyObject *)self;
}

static void spool_object_free(SpoolObject *self)
{
    spool_free(&self->spool);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *py_spool_put(SpoolObject *self, PyObject *args)
{
    char *frame;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "y#", &frame, &size)) return NULL;
    return none_or_os_error(spool_put(&self->spool, &(Bytes){frame, (size_t)size}, 1));
}

static PyObject *py_spool_take(SpoolObject *self, PyObject *Py_UNUSED(nothing))
{
    Bytes frame;
    OWNED char *path = spool_take(&self->spool, &frame);
    if (!path) Py_RETURN_NONE;
    OWNED char *data = frame.data;
    return Py_BuildValue("(yy#)", path, data, (Py_ssize_t)frame.size);
}

static PyObject *py_spool_give_back(SpoolObject *self, PyObject *args)
{
    const char *path;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "yn", &path, &size)) return NULL;
    queue_push(&self->spool.waiting, duplicate_text(path), (size_t)size);
    Py_RETURN_NONE;
}

static PyObject *py_spool_waiting(SpoolObject *self, PyObject *Py_UNUSED(nothing))
{
    return Py_BuildValue("(LL)", (long long)self->spool.waiting.count,
                         (long long)self->spool.waiting.bytes);
}

#define SPOOL_METHOD(name)                                                            \
    static PyObject *py_spool_##name(SpoolObject *self, PyObject *Py_UNUSED(nothing)) \
    {                                                                                 \
        spool_##name(&self->spool);                                                   \
        Py_RETURN_NONE;                                                               \
    }

SPOOL_METHOD(adopt)
SPOOL_METHOD(heartbeat)
SPOOL_METHOD(close)

PyTypeObject SpoolType = {
    TYPE("Spool", SpoolObject),
    .tp_new = spool_object_new,
    .tp_dealloc = (destructor)spool_object_free,
    .tp_methods = (PyMethodDef[]){METHOD("put", py_spool_put, METH_VARARGS),
                                  METHOD("take", py_spool_take, METH_NOARGS),
                                  METHOD("give_back", py_spool_give_back, METH_VARARGS),
                                  METHOD("waiting", py_spool_waiting, METH_NOARGS),
                                  METHOD("adopt", py_spool_adopt, METH_NOARGS),
                                  METHOD("heartbeat", py_spool_heartbeat, METH_NOARGS),
                                  METHOD("close", py_spool_close, METH_NOARGS),
                                  {0}},
};

typedef struct {
    PyObject_HEAD Cusum cusum;
} CusumObject;

static PyObject *cusum_object_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    double risk;
    CusumObject *self =
        PyArg_ParseTuple(args, "d", &risk) ? (CusumObject *)type->tp_alloc(type, 0) : NULL;
    if (self) self->cusum = cusum_new(risk, 1);
    return (PyObject *)self;
}

static PyObject *py_cusum_update(CusumObject *self, PyObject *args)
{
    long long audits, violations;
    if (!PyArg_ParseTuple(args, "LL", &audits, &violations)) return NULL;
    return PyBool_FromLong(cusum_update(&self->cusum, audits, violations, 1) != NO_ALARM);
}

PyTypeObject CusumType = {
    TYPE("Cusum", CusumObject),
    .tp_new = cusum_object_new,
    .tp_methods = (PyMethodDef[]){METHOD("update", py_cusum_update, METH_VARARGS), {0}},
};
