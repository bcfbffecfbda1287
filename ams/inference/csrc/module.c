/* The Python face of the kernel; _kernel.pyi describes it. Every size is checked here. */
#include "module.h"

#include "machine.h"

typedef struct {
    Predict *predict; /* NULL if this machine lacks the instruction set */
    Remember *remember;
} Entries;

static Entries find_instruction_set(const char *name)
{
#ifdef __x86_64__
    if (has_avx512() && !strcmp(name, "avx512")) return (Entries){predict_avx512, remember_avx512};
    if (has_avx2() && !strcmp(name, "avx2")) return (Entries){predict_avx2, remember_avx2};
#endif
    return strcmp(name, "portable") ? (Entries){0} : (Entries){predict_portable, remember_portable};
}

int refuse(const char *problem)
{
    PyErr_SetString(PyExc_ValueError, problem);
    return 0;
}

/* Zeros that start on a cache line. */
static void *allocate(size_t count, size_t size)
{
    void *memory = aligned_alloc(64, padded(count * size + 1, 64));
    return memory ? memset(memory, 0, count * size) : PyErr_NoMemory();
}

/* Packs (weight, bias, activation, parameter) into panels and into lines. */
static int read_layer(PyObject *described, int n_in, Layer *layer)
{
    const char *weight, *bias;
    Py_ssize_t weight_bytes, bias_bytes;
    if (!PyTuple_Check(described)) return refuse("a layer is not a tuple");
    if (!PyArg_ParseTuple(described, "y#y#if", &weight, &weight_bytes, &bias, &bias_bytes,
                          &layer->activation, &layer->parameter))
        return 0;
    if (!bias_bytes || bias_bytes % 4 || bias_bytes > 1 << 16 || weight_bytes != bias_bytes * n_in)
        return refuse("a layer does not fit the one before it");
    if (layer->activation < NONE || layer->activation > ELU) return refuse("no such activation");
    layer->n_in = n_in;
    layer->n_out = (int)(bias_bytes / 4);
    size_t panel_size = PANEL * ((size_t)n_in + 1), pitch = padded(layer->n_out, LINE);
    layer->panels = allocate((layer->n_out / PANEL + 1) * panel_size, sizeof(float));
    layer->lines = allocate(pitch * ((size_t)n_in + 1), sizeof(float));
    if (!layer->panels || !layer->lines) return 0;
    for (size_t j = 0; j < (size_t)layer->n_out; j++) {
        float *slot = layer->panels + j / PANEL * panel_size + j % PANEL;
        memcpy(slot, bias + 4 * j, 4);
        for (size_t k = 0; k < (size_t)n_in; k++)
            memcpy(slot + PANEL * (k + 1), weight + 4 * (j * n_in + k), 4);
        for (size_t k = 0; k <= (size_t)n_in; k++) layer->lines[k * pitch + j] = slot[PANEL * k];
    }
    return 1;
}

/* (limits, laws, layers of the second member, neighbours, radius), as _kernel.pyi describes it. */
static int read_refinement(Kernel *self, PyObject *described)
{
    Network *network = &self->network;
    Neighbours *known = &self->neighbours;
    const char *limits, *laws;
    Py_ssize_t limit_bytes, law_bytes;
    if (!PyTuple_Check(described)) return refuse("the refinement is not a tuple");
    if (!PyArg_ParseTuple(described, "y#y#iif", &limits, &limit_bytes, &laws, &law_bytes,
                          &network->n_second, &known->capacity, &known->radius))
        return 0;
    const Py_ssize_t law_size = sizeof(double) * ((size_t)network->n_out + network->n_in + 1);
    if (limit_bytes != network->n_out * (Py_ssize_t)sizeof(OutputLimits) || law_bytes % law_size ||
        law_bytes > MAX_LAWS * law_size || network->n_second < 0)
        return refuse("the constraints or the ensemble do not fit the model");
    if (known->capacity < 0 || known->capacity > MAX_NEIGHBOURS || !(known->radius > 0))
        return refuse("the number of neighbours or their radius is out of range");
    network->n_laws = (int)(law_bytes / law_size);
    if (!(network->limits = allocate(1, limit_bytes))) return 0;
    if (!(network->laws = allocate(1, law_bytes))) return 0;
    memcpy(network->limits, limits, limit_bytes);
    memcpy(network->laws, laws, law_bytes);
    const size_t slots = known->capacity;
    return (known->errors = allocate(slots, sizeof(RowErrors))) &&
           (known->features = allocate((slots + LINE) * network->n_in, sizeof(float))) &&
           (known->residuals = allocate(slots * 2 * network->n_out, sizeof(float)));
}

static int is_warp(double kind) { return kind >= WARP_NONE && kind <= WARP_ROOT; }

static int read_columns(Network *network, const char *inputs, size_t input_bytes,
                        const char *outputs, size_t output_bytes)
{
    const size_t n_in = input_bytes / sizeof(InputColumn), n_out = output_bytes / sizeof(OutputColumn);
    if (!n_in || !n_out || n_in + n_out > 1 << 20 || input_bytes % sizeof(InputColumn) ||
        output_bytes % sizeof(OutputColumn))
        return refuse("the transforms are not tables of columns");
    network->n_in = (int)n_in, network->n_out = (int)n_out;
    if (!(network->inputs = allocate(1, input_bytes))) return 0;
    if (!(network->outputs = allocate(1, output_bytes))) return 0;
    memcpy(network->inputs, inputs, input_bytes);
    memcpy(network->outputs, outputs, output_bytes);
    for (int c = 0; c < network->n_in; c++)
        if (!is_warp(network->inputs[c].warp)) return refuse("no such warp");
    for (int c = 0; c < network->n_out; c++) {
        if (!is_warp(network->outputs[c].warp)) return refuse("no such warp");
        if (!(network->outputs[c].base < network->n_in)) return refuse("no such base column");
    }
    return 1;
}

static int read_network(Kernel *self, PyObject *args)
{
    Network *network = &self->network;
    const char *name, *inputs, *outputs;
    Py_ssize_t input_bytes, output_bytes;
    PyObject *layers, *refinement;
    if (!PyArg_ParseTuple(args, "sy#y#O!iffO", &name, &inputs, &input_bytes, &outputs,
                          &output_bytes, &PyList_Type, &layers, &network->n_body, &network->limit,
                          &network->gain, &refinement))
        return 0;
    const Entries entries = find_instruction_set(name);
    if (!(self->predict = entries.predict)) return refuse("no such instruction set");
    self->remember = entries.remember;
    network->neighbours = &self->neighbours;

    if (!read_columns(network, inputs, input_bytes, outputs, output_bytes)) return 0;
    if (refinement != Py_None && !read_refinement(self, refinement)) return 0;

    const int count = (int)PyList_GET_SIZE(layers), body = network->n_body;
    const int second = network->n_second, gated = count > body && !second;
    if (body < 1 || (gated ? count == body + 1 : count - body != second))
        return refuse("too few layers, or too many");
    if (network->limits && !gated && !second) return refuse("constraints need a gate or an ensemble");
    if (!(network->layers = allocate(count, sizeof(Layer)))) return 0;
    self->n_layers = count;
    network->n_critic = gated ? count - body - 1 : 0;
    int width = network->n_in, widest = width;
    for (int i = 0; i < count; i++) {
        if (gated && (i == body || i == count - 1)) width = network->layers[body - 1].n_in;
        if (second && i == body) width = network->n_in;
        if (!read_layer(PyList_GET_ITEM(layers, i), width, &network->layers[i])) return 0;
        width = network->layers[i].n_out;
        if (width > widest) widest = width;
    }
    network->widest = padded(widest + 1, LINE);
    if (network->layers[body - 1].n_out != network->n_out + !(gated || second) ||
        (second && width != network->n_out))
        return refuse("the last layer does not fit the outputs");
    return 1;
}

static PyObject *kernel_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    PyObject *self = type->tp_alloc(type, 0);
    if (self && !read_network((Kernel *)self, args)) Py_CLEAR(self);
    return self;
}

static void kernel_dealloc(Kernel *self)
{
    for (int i = 0; i < self->n_layers; i++) {
        free(self->network.layers[i].panels);
        free(self->network.layers[i].lines);
    }
    free(self->network.layers);
    free(self->network.inputs);
    free(self->network.outputs);
    free(self->network.limits);
    free(self->network.laws);
    free(self->neighbours.features);
    free(self->neighbours.residuals);
    free(self->neighbours.errors);
    Py_TYPE(self)->tp_free(self);
}

/* Gives the call its scratch memory. Returns what to free, or NULL with an exception. */
static void *add_scratch(const Kernel *kernel, Call *call)
{
    char *scratch = PyMem_Malloc(scratch_bytes(&kernel->network) + 64);
    call->scratch = (float *)(scratch + (-(uintptr_t)scratch & 63));
    return scratch ? (void *)scratch : PyErr_NoMemory();
}

/* The lock of the neighbours, or NULL if there are none. The caller holds the GIL. A forked process
   makes the lock anew, since threads that it lacks may have been reading. */
static pthread_rwlock_t *lock_of(Kernel *kernel)
{
    if (!kernel->neighbours.capacity) return NULL;
    if (kernel->lock_owner != getpid()) pthread_rwlock_init(&kernel->lock, NULL);
    kernel->lock_owner = getpid();
    return &kernel->lock;
}

ptrdiff_t run_kernel(Kernel *kernel, Call call)
{
    void *scratch = add_scratch(kernel, &call);
    if (!scratch) return -1;
    pthread_rwlock_t *lock = lock_of(kernel);
    ptrdiff_t misses;
    Py_BEGIN_ALLOW_THREADS
    if (lock) pthread_rwlock_rdlock(lock);
    FloatState state = mask_traps();
    misses = kernel->predict(&kernel->network, &call);
    restore_traps(state);
    if (lock) pthread_rwlock_unlock(lock);
    Py_END_ALLOW_THREADS
    PyMem_Free(scratch);
    return misses;
}

/* It keeps the GIL, so that no new reader holds it up and no fork sees half a row. */
static ptrdiff_t run_remember(Kernel *kernel, Call call)
{
    pthread_rwlock_t *lock = lock_of(kernel);
    if (!(lock && kernel->network.n_second)) return 0;
    void *scratch = add_scratch(kernel, &call);
    if (!scratch) return -1;
    pthread_rwlock_wrlock(lock);
    FloatState state = mask_traps();
    kernel->remember(&kernel->network, &call);
    restore_traps(state);
    pthread_rwlock_unlock(lock);
    PyMem_Free(scratch);
    return 0;
}

/* The buffers that a call holds, to release at its end. */
typedef struct {
    Py_buffer *views;
    Py_ssize_t held;
} Borrowed;

static int find_columns(PyObject *fields, int flags, Py_ssize_t rows, int wanted, Column *columns,
                        Borrowed *borrowed)
{
    int found = 0;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(fields); i++) {
        Py_buffer *view = &borrowed->views[borrowed->held];
        if (PyObject_GetBuffer(PyList_GET_ITEM(fields, i), view, flags) < 0) return 0;
        borrowed->held++;
        const char *format = view->format + (view->format[0] == '=' || view->format[0] == '@');
        if (strcmp(format, "f") && strcmp(format, "d")) return refuse("a field is not of floats");
        if (view->ndim < 1 || view->ndim > 2 || view->shape[0] != rows)
            return refuse("a field is not [rows] or [rows, columns]");
        Py_ssize_t width = view->ndim == 2 ? view->shape[1] : 1;
        if (width > wanted - found) return refuse("the fields have too many columns");
        for (Py_ssize_t c = 0; c < width; c++) {
            char *first = (char *)view->buf + (c ? c * view->strides[1] : 0);
            columns[found++] = (Column){first, view->strides[0], format[0] == 'f'};
        }
    }
    return found == wanted || refuse("the fields have too few columns");
}

/* Finds the columns of the fields, and runs the call on them. Returns -1 with an exception. */
static ptrdiff_t run_on_fields(Kernel *self, PyObject *inputs, PyObject *outputs, Call call,
                               ptrdiff_t (*run)(Kernel *, Call))
{
    const int n_in = self->network.n_in, n_out = self->network.n_out;
    const Py_ssize_t fields = PyList_GET_SIZE(inputs) + PyList_GET_SIZE(outputs);
    Borrowed borrowed = {PyMem_Malloc(fields * sizeof(Py_buffer)), 0};
    Column *columns = PyMem_Malloc((n_in + n_out) * sizeof(Column));
    const int output_flags = run == run_remember ? PyBUF_RECORDS_RO : PyBUF_RECORDS;
    ptrdiff_t result = -1;
    if (!borrowed.views || !columns) {
        PyErr_NoMemory();
    } else if (find_columns(inputs, PyBUF_RECORDS_RO, call.rows, n_in, columns, &borrowed) &&
               find_columns(outputs, output_flags, call.rows, n_out, columns + n_in, &borrowed)) {
        call.inputs = columns, call.outputs = columns + n_in;
        result = run(self, call);
    }
    while (borrowed.held) PyBuffer_Release(&borrowed.views[--borrowed.held]);
    PyMem_Free(borrowed.views);
    PyMem_Free(columns);
    return result;
}

static PyObject *kernel_predict(Kernel *self, PyObject *args)
{
    PyObject *inputs, *outputs;
    Py_buffer verdicts, scores;
    double threshold;
    if (!PyArg_ParseTuple(args, "O!O!dw*w*", &PyList_Type, &inputs, &PyList_Type, &outputs,
                          &threshold, &verdicts, &scores))
        return NULL;
    const Call call = {verdicts.len, NULL, NULL, threshold, verdicts.buf, scores.buf, NULL};
    ptrdiff_t misses = -1;
    if (scores.len != call.rows * (Py_ssize_t)sizeof(float))
        refuse("verdicts and scores differ in length");
    else
        misses = run_on_fields(self, inputs, outputs, call, run_kernel);
    PyBuffer_Release(&verdicts);
    PyBuffer_Release(&scores);
    return misses < 0 ? NULL : PyLong_FromSsize_t(misses);
}

static PyObject *kernel_remember(Kernel *self, PyObject *args)
{
    PyObject *given, *computed;
    if (!PyArg_ParseTuple(args, "OO", &given, &computed)) return NULL;
    const Call call = {.rows = PyObject_Length(given)};
    if (call.rows < 0) return NULL;
    PyObject *inputs = Py_BuildValue("[O]", given), *outputs = Py_BuildValue("[O]", computed);
    const int failed =
        !inputs || !outputs || run_on_fields(self, inputs, outputs, call, run_remember) < 0;
    Py_XDECREF(inputs);
    Py_XDECREF(outputs);
    return failed ? NULL : Py_NewRef(Py_None);
}

static PyObject *supports(PyObject *Py_UNUSED(module), PyObject *name)
{
    const char *text = PyUnicode_AsUTF8(name);
    return text ? PyBool_FromLong(find_instruction_set(text).predict != NULL) : NULL;
}

static PyMethodDef kernel_methods[] = {
    {"predict", (PyCFunction)kernel_predict, METH_VARARGS, NULL},
    {"remember", (PyCFunction)kernel_remember, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

PyTypeObject KernelType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "ams.inference._kernel.Kernel",
    .tp_basicsize = sizeof(Kernel),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = kernel_new,
    .tp_dealloc = (destructor)kernel_dealloc,
    .tp_methods = kernel_methods,
};

static PyMethodDef functions[] = {
    {"supports", supports, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "_kernel", .m_size = -1, .m_methods = functions,
};

PyMODINIT_FUNC PyInit__kernel(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddType(module, &KernelType) < 0 || add_fused_call(module) < 0))
        Py_CLEAR(module);
    return module;
}
