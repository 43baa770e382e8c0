/* Hands files that are not .barge to the Python package. */
#include "cli/cli.h"

#include "base/memory.h"

#include <unistd.h>

#define INSTALL "-m pip install 'barge-tables[files]'"

/* It finds the modules without importing them, which would be slow. */
static const char probe[] = "import sys; from importlib.util import find_spec as f; "
                            "sys.exit(not (f('barge') and f('pyarrow')))";

static barge_status find_python(const char **python, barge_error *err)
{
    const char *chosen = getenv("BARGE_PYTHON"), *lacks_extra = NULL;
    const char *usual[] = {"python3", "python", NULL}, *named[] = {chosen, NULL};
    const char **candidates = chosen && *chosen ? named : usual;
    for (const char **each = candidates; *each; each++) {
        BG_SCOPED(bg_writer_free) bg_writer ignored = {0};
        int ending = cli_run_child((const char *[]){*each, "-c", probe, NULL}, &ignored);
        *python = *each;
        if (ending == 0)
            return BARGE_OK;
        if (ending != -1 && !lacks_extra)
            lacks_extra = *each;
    }
    if (lacks_extra)
        return bg_fail(err, BARGE_UNSUPPORTED,
                       "files other than .barge need the Python package's files extra; run: %s %s",
                       lacks_extra, INSTALL);
    return bg_fail(err, BARGE_UNSUPPORTED,
                   "files other than .barge need Python, and %s was not found; install it or set "
                   "BARGE_PYTHON, then run: python3 %s",
                   candidates[0], INSTALL);
}

barge_status cli_run_python(const cli_call *call, barge_error *err)
{
    /* A barge.py or csv.py among the user's data must not be imported. */
    setenv("PYTHONSAFEPATH", "1", 0);
    const char *python;
    BG_TRY(find_python(&python, err));
    const char *prefix[] = {python, "-m", "barge.files", call->command->name};
    size_t num_prefix = sizeof prefix / sizeof *prefix, count = 0;
    while (call->arguments[count])
        count++;
    BG_SCOPED(bg_free_at) char **arguments = bg_alloc(num_prefix + count + 1, sizeof *arguments);
    memcpy(arguments, prefix, sizeof prefix);
    memcpy(arguments + num_prefix, call->arguments, count * sizeof *arguments);
    execvp(python, arguments);
    return bg_fail_errno(err, "cannot run %s", python);
}
