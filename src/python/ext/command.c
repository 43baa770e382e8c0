/* The send and recv of src/cli, for barge.files, which gives them a function that converts. */
#include "python/ext/ext.h"

#include "cli/options.h"
#include "cli/output.h"
#include "cli/progress.h"

static const cli_command *const commands[] = {&cli_send, &cli_recv, NULL};

/* The converter's stage. The process has one terminal, so it has one bar, which the GIL guards. A
 * reader that is called outside a command gets no bar, since nothing would end it. */
static cli_progress bar;
static bool is_converting;

/* Ends a call of the converter, which returns its result, or the reason for its failure as bytes.
 * An exception that it raises stays set, and reaches the caller of run_command. */
static barge_status conclude(PyObject *result, PyGILState_STATE state, barge_error *err)
{
    is_converting = false;
    cli_progress_end(&bar);
    barge_status status = BARGE_OK;
    if (result && PyBytes_Check(result))
        status = bg_fail(err, BARGE_INVALID_INPUT, "%s", PyBytes_AsString(result));
    else if (!result || PyErr_Occurred())
        status = bg_fail(err, BARGE_INTERRUPTED, "Python raised an exception");
    Py_XDECREF(result);
    PyGILState_Release(state);
    return status;
}

static barge_status read_file(void *converter, const cli_input *input, uint64_t whole_limit,
                              cli_piece *piece, barge_error *err)
{
    PyGILState_STATE state = PyGILState_Ensure();
    is_converting = whole_limit > 0;
    PyObject *result =
        PyObject_CallFunction(converter, "yyssK", input->path, input->path + input->root_size,
                              input->format, input->compression, (unsigned long long)whole_limit);
    barge_table *table;
    double share;
    int is_last;
    if (result && !PyBytes_Check(result) &&
        PyArg_ParseTuple(result, "O&dp", py_to_table, &table, &share, &is_last))
        *piece =
            (cli_piece){.table = barge_table_retain(table), .share = share, .is_last = is_last};
    return conclude(result, state, err);
}

static barge_status write_file(void *converter, barge_table *table, int fd, barge_error *err)
{
    PyGILState_STATE state = PyGILState_Ensure();
    is_converting = true;
    PyObject *handle = py_wrap(&py_table_class, barge_table_retain(table));
    return conclude(PyObject_CallFunction(converter, "Ni", handle, fd), state, err);
}

static barge_status write_batches(void *converter, struct ArrowArrayStream *batches, int fd,
                                  cli_totals *totals, barge_error *err)
{
    PyGILState_STATE state = PyGILState_Ensure();
    is_converting = true;
    struct ArrowArrayStream *held = NULL;
    PyObject *capsule = py_arrow_empty_stream(&held);
    if (capsule)
        *held = *batches;
    else
        batches->release(batches);
    PyObject *result = PyObject_CallFunction(converter, "Ni", capsule, fd);
    if (result && !PyBytes_Check(result))
        PyArg_ParseTuple(result, "O&O&", py_to_u64, &totals->rows, py_to_u32, &totals->columns);
    return conclude(result, state, err);
}

/* Gives `use` the call that a tuple of bytes spells. After help or a wrong call it raises
 * SystemExit instead. */
static PyObject *with_call(PyObject *words, const cli_converter *converter,
                           PyObject *(*use)(const cli_call *))
{
    int count = (int)PyTuple_Size(words);
    BG_SCOPED(bg_free_at) char **argv = bg_alloc(count + 2, sizeof *argv);
    for (int i = 0; i < count; i++)
        if (!py_to_path(PyTuple_GetItem(words, i), argv + 1 + i))
            return NULL;
    BG_SCOPED(cli_call_free) cli_call call = {.commands = commands, .converter = converter};
    cli_exit_status ending;
    if (cli_accept(count + 1, argv, &call, &ending))
        return use(&call);
    PyObject *code = PyLong_FromLong(ending);
    PyErr_SetObject(PyExc_SystemExit, code);
    Py_XDECREF(code);
    return NULL;
}

static PyObject *describe(const cli_call *call)
{
    PyObject *options = PyList_New((Py_ssize_t)call->num_format_options);
    for (size_t i = 0; options && i < call->num_format_options; i++) {
        cli_format_option given = call->format_options[i];
        py_list_set(&options, i, Py_BuildValue("sy", given.option->name, given.value));
    }
    return Py_BuildValue("syssNN", call->command->name, call->file ? call->file : "",
                         call->format ? call->format : "barge", call->compression,
                         PyBool_FromLong(call->dry_run), options);
}

static PyObject *execute(const cli_call *call)
{
    return py_none_if(PY_WAIT(cli_execute, call));
}

static PyObject *parse_command(PyObject *Py_UNUSED(module), PyObject *words)
{
    return with_call(words, NULL, describe);
}

static PyObject *run_command(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *words;
    cli_converter converter = {.read = read_file,
                               .write = write_file,
                               .write_batches = write_batches,
                               .interrupted = py_interrupted};
    if (!PyArg_ParseTuple(args, "O!O", &PyTuple_Type, &words, &converter.context))
        return NULL;
    return with_call(words, &converter, execute);
}

static PyObject *begin_stage(PyObject *Py_UNUSED(module), PyObject *argument)
{
    const char *label;
    if (!py_to_optional_text(argument, (void *)&label))
        return NULL;
    cli_progress_end(&bar);
    if (label && is_converting)
        cli_progress_begin(&bar, label);
    Py_RETURN_NONE;
}

static PyObject *advance_stage(PyObject *Py_UNUSED(module), PyObject *args)
{
    uint64_t done, total;
    if (!PyArg_ParseTuple(args, "O&O&", py_to_u64, &done, py_to_u64, &total))
        return NULL;
    bar.work.done = done;
    bar.work.total = total;
    Py_RETURN_NONE;
}

static PyObject *terminal_line(PyObject *Py_UNUSED(module), PyObject *argument)
{
    const char *text = PyBytes_AsString(argument);
    if (!text)
        return NULL;
    BG_SCOPED(bg_free_at) char *readable = cli_readable(text);
    return PyUnicode_FromFormat("%s%s\n", cli_progress_eraser(&bar), readable);
}

PyMethodDef py_command_functions[] = {
    {.ml_name = "parse_command", .ml_meth = parse_command, .ml_flags = METH_VARARGS},
    {.ml_name = "run_command", .ml_meth = run_command, .ml_flags = METH_VARARGS},
    {.ml_name = "begin_stage", .ml_meth = begin_stage, .ml_flags = METH_O},
    {.ml_name = "advance_stage", .ml_meth = advance_stage, .ml_flags = METH_VARARGS},
    {.ml_name = "terminal_line", .ml_meth = terminal_line, .ml_flags = METH_O},
    {0},
};
