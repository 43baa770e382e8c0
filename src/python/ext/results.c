/* C values as Python results. */
#include "python/ext/ext.h"

PyObject *py_none_if(bool succeeded)
{
    return succeeded ? Py_NewRef(Py_None) : NULL;
}

PyObject *py_from_text(const char *text)
{
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
}

void py_list_set(PyObject **list, size_t index, PyObject *item)
{
    if (!item || PyList_SetItem(*list, (Py_ssize_t)index, item) < 0)
        Py_CLEAR(*list);
}

static PyObject *from_value(const barge_value *value)
{
    if (value->type == BARGE_VALUE_TEXT)
        return py_from_text(value->text);
    if (value->type == BARGE_VALUE_BOOL)
        return PyBool_FromLong(value->integer != 0);
    return PyLong_FromLongLong(value->integer);
}

static PyObject *from_row(const barge_report *report, size_t row)
{
    size_t count = 0;
    const barge_value *values = barge_report_row(report, row, &count);
    PyObject *dict = PyDict_New();
    for (size_t i = 0; dict && i < count; i++) {
        PyObject *value = from_value(&values[i]);
        if (!value || PyDict_SetItemString(dict, values[i].key, value) < 0)
            Py_CLEAR(dict);
        Py_XDECREF(value);
    }
    return dict;
}

PyObject *py_from_report(barge_report *report)
{
    if (!report)
        return NULL;
    size_t count = barge_report_num_rows(report);
    PyObject *rows = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; rows && i < count; i++)
        py_list_set(&rows, i, from_row(report, i));
    barge_report_free(report);
    return rows;
}
