/* The Python binding of the SOAP steps; _descent.pyi describes it. Every size is checked here. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "descent.h"
#include "base/processor.h"

enum {
    WEIGHTS,
    FIRST,
    SECOND,
    GRADIENTS,
    ROTATED,
    FACTORS,
    BASES,
    WORST,
    TABLE,
    ORDER,
    RATES,
    ALL
};

static Advance *find_instruction_set(const char *name)
{
#ifdef __x86_64__
    if (has_avx512() && !strcmp(name, "avx512")) return advance_avx512;
    if (has_avx2() && !strcmp(name, "avx2")) return advance_avx2;
#endif
    return strcmp(name, "portable") ? NULL : advance_portable;
}

/* Fills in the rest of `d` from the buffers. Returns an error message, or NULL. */
static const char *describe(Descent *d, PyObject *widths, const Py_buffer *views)
{
    size_t squares = 0;
    if (PyList_GET_SIZE(widths) < 2 || PyList_GET_SIZE(widths) > MAX_DEPTH + 1)
        return "too few or too many layers";
    d->depth = (int)PyList_GET_SIZE(widths) - 1;
    for (int i = 0; i <= d->depth; i++) {
        long width = PyLong_AsLong(PyList_GET_ITEM(widths, i));
        if (width < 1 || width > 1 << 16) return "a width is out of range";
        d->widths[i] = (int)width;
        if (i == 0) continue;
        const size_t m = d->widths[i - 1] + 1, n = width;
        d->items += m * pitch(n);
        squares += m * pitch(m) + n * pitch(n);
    }
    float **buffers[] = {&d->weights, &d->first,   &d->second, &d->gradients,
                         &d->rotated, &d->factors, &d->bases};
    for (int i = WEIGHTS; i <= BASES; i++) {
        if ((size_t)views[i].len != 4 * (i < FACTORS ? d->items : squares) ||
            (uintptr_t)views[i].buf % 64)
            return "a buffer does not fit the widths, or is not aligned";
        *buffers[i] = views[i].buf;
    }
    d->worst = views[WORST].buf, d->table = views[TABLE].buf;
    d->order = views[ORDER].buf, d->rates = views[RATES].buf;
    d->batch = (int)(views[WORST].len / 4), d->steps = (int)(views[RATES].len / 4);
    d->columns = d->widths[0] + d->widths[d->depth] * (d->quantile == 0 ? 2 : 1);
    if (views[TABLE].len % (4 * d->columns) || views[ORDER].len != 8L * d->batch * d->steps)
        return "the table or the order has the wrong size";
    for (Py_ssize_t i = 0, rows = views[TABLE].len / 4 / d->columns; i < views[ORDER].len / 8; i++)
        if (d->order[i] < 0 || d->order[i] >= rows)
            return "the order names a row that is not there";
    return NULL;
}

static PyObject *advance(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *name;
    PyObject *widths;
    Py_buffer v[ALL];
    Descent d = {0};
    if (!PyArg_ParseTuple(args, "sO!w*w*w*w*w*w*w*w*y*y*y*iffff", &name, &PyList_Type, &widths,
                          &v[WEIGHTS], &v[FIRST], &v[SECOND], &v[GRADIENTS], &v[ROTATED],
                          &v[FACTORS], &v[BASES], &v[WORST], &v[TABLE], &v[ORDER], &v[RATES],
                          &d.first_step, &d.beta1, &d.beta2, &d.knee, &d.quantile))
        return NULL;
    Advance *run = find_instruction_set(name);
    const char *problem = run ? describe(&d, widths, v) : "no such instruction set";
    int done = 0;
    if (!problem) {
        Py_BEGIN_ALLOW_THREADS FloatState state = mask_traps();
#ifdef __x86_64__
        _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON); /* moments that fade would turn subnormal */
#endif
        done = run(&d);
        restore_traps(state);
        Py_END_ALLOW_THREADS
    }
    for (int i = 0; i < ALL; i++) PyBuffer_Release(&v[i]);
    if (problem) return PyErr_SetString(PyExc_ValueError, problem), NULL;
    return done ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

static PyMethodDef functions[] = {
    {"advance", advance, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "_descent",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__descent(void) { return PyModule_Create(&definition); }
