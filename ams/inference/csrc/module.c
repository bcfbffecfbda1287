/* The Python face of the kernel; _kernel.pyi describes it. Every size is checked here. */
#include "module.h"

#include "machine.h"

static Predict *find_instruction_set(const char *name)
{
#ifdef __x86_64__
    if (has_avx512() && !strcmp(name, "avx512")) return predict_avx512;
    if (has_avx2() && !strcmp(name, "avx2")) return predict_avx2;
#endif
    return strcmp(name, "portable") ? NULL : predict_portable;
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
    if (!PyArg_ParseTuple(described, "y#y#if", &weight, &weight_bytes, &bias, &bias_bytes,
                          &layer->activation, &layer->parameter))
        return 0;
    if (bias_bytes < 4 || bias_bytes > 1 << 16 || weight_bytes != bias_bytes * n_in)
        return refuse("a layer does not fit the one before it");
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

static int read_network(Kernel *self, PyObject *args)
{
    Network *network = &self->network;
    const char *name, *inputs, *outputs;
    Py_ssize_t input_bytes, output_bytes;
    PyObject *layers;
    if (!PyArg_ParseTuple(args, "sy#y#O!iff", &name, &inputs, &input_bytes, &outputs, &output_bytes,
                          &PyList_Type, &layers, &network->n_body, &network->limit, &network->gain))
        return 0;
    if (!(self->predict = find_instruction_set(name))) return refuse("no such instruction set");

    network->n_in = (int)(input_bytes / sizeof(InputColumn));
    network->n_out = (int)(output_bytes / sizeof(OutputColumn));
    if (!(network->inputs = allocate(1, input_bytes))) return 0;
    if (!(network->outputs = allocate(1, output_bytes))) return 0;
    memcpy(network->inputs, inputs, input_bytes);
    memcpy(network->outputs, outputs, output_bytes);
    for (int c = 0; c < network->n_out; c++)
        if (!(network->outputs[c].base < network->n_in)) return refuse("no such base column");

    int count = (int)PyList_GET_SIZE(layers), body = network->n_body, gated = count > body;
    if (body < 1 || count < body || count == body + 1) return refuse("too few layers");
    if (!(network->layers = allocate(count, sizeof(Layer)))) return 0;
    self->n_layers = count;
    network->n_critic = gated ? count - body - 1 : 0;
    int width = network->n_in, widest = width;
    for (int i = 0; i < count; i++) {
        if (gated && (i == body || i == count - 1)) width = network->layers[body - 1].n_in;
        if (!read_layer(PyList_GET_ITEM(layers, i), width, &network->layers[i])) return 0;
        width = network->layers[i].n_out;
        if (width > widest) widest = width;
    }
    network->widest = padded(widest + 1, LINE);
    if (network->layers[body - 1].n_out != network->n_out + !gated)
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
    Py_TYPE(self)->tp_free(self);
}

ptrdiff_t run_kernel(const Kernel *kernel, Call call)
{
    char *scratch = PyMem_Malloc(scratch_bytes(&kernel->network) + 64);
    if (!scratch) return PyErr_NoMemory(), -1;
    call.scratch = (float *)(scratch + (-(uintptr_t)scratch & 63));
    ptrdiff_t misses;
    Py_BEGIN_ALLOW_THREADS
    FloatState state = mask_traps();
    misses = kernel->predict(&kernel->network, &call);
    restore_traps(state);
    Py_END_ALLOW_THREADS
    PyMem_Free(scratch);
    return misses;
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

static PyObject *kernel_predict(Kernel *self, PyObject *args)
{
    const Network *network = &self->network;
    PyObject *inputs, *outputs, *result = NULL;
    Py_buffer verdicts, scores;
    double threshold;
    if (!PyArg_ParseTuple(args, "O!O!dw*w*", &PyList_Type, &inputs, &PyList_Type, &outputs,
                          &threshold, &verdicts, &scores))
        return NULL;

    Py_ssize_t rows = verdicts.len, fields = PyList_GET_SIZE(inputs) + PyList_GET_SIZE(outputs);
    Borrowed borrowed = {PyMem_Malloc(fields * sizeof(Py_buffer)), 0};
    Column *columns = PyMem_Malloc((network->n_in + network->n_out) * sizeof(Column));
    if (!borrowed.views || !columns) {
        PyErr_NoMemory();
    } else if (scores.len != rows * (Py_ssize_t)sizeof(float)) {
        refuse("verdicts and scores differ in length");
    } else if (find_columns(inputs, PyBUF_RECORDS_RO, rows, network->n_in, columns, &borrowed) &&
               find_columns(outputs, PyBUF_RECORDS, rows, network->n_out, columns + network->n_in,
                            &borrowed)) {
        Call call = {rows, columns, columns + network->n_in, threshold, verdicts.buf,
                     scores.buf, NULL};
        ptrdiff_t misses = run_kernel(self, call);
        if (misses >= 0) result = PyLong_FromSsize_t(misses);
    }

    while (borrowed.held) PyBuffer_Release(&borrowed.views[--borrowed.held]);
    PyMem_Free(borrowed.views);
    PyMem_Free(columns);
    PyBuffer_Release(&verdicts);
    PyBuffer_Release(&scores);
    return result;
}

static PyObject *supports(PyObject *Py_UNUSED(module), PyObject *name)
{
    const char *text = PyUnicode_AsUTF8(name);
    return text ? PyBool_FromLong(find_instruction_set(text) != NULL) : NULL;
}

static PyMethodDef kernel_methods[] = {
    {"predict", (PyCFunction)kernel_predict, METH_VARARGS, NULL},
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
