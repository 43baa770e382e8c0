/* The files that the operands of a send stand for. */
#include "cli/options.h"

#include "base/memory.h"
#include "base/text.h"

#include <dirent.h>
#include <glob.h>
#include <libgen.h>
#include <sys/stat.h>
#include <unistd.h>

static barge_status add_file(cli_call *call, const char *path, size_t root_size, barge_error *err)
{
    BG_TRY(bg_reserve(&call->inputs, &call->input_capacity, call->num_inputs + 1, sizeof(cli_input),
                      err));
    struct stat file;
    int failure = strcmp(path, CLI_STANDARD) ? stat(path, &file) : fstat(STDIN_FILENO, &file);
    call->inputs[call->num_inputs++] = (cli_input){.path = bg_duplicate_text(path),
                                                   .root_size = root_size,
                                                   .size = failure ? 0 : (uint64_t)file.st_size};
    return BARGE_OK;
}

/* Spark and others keep their own files, such as _SUCCESS, beside the data. A folder such as
 * _day=1 holds data all the same. */
static int holds_data(const struct dirent *entry)
{
    return *entry->d_name != '.' && (*entry->d_name != '_' || strchr(entry->d_name, '='));
}

static barge_status add_path(cli_call *call, const char *path, size_t root_size, barge_error *err)
{
    struct stat found;
    if (stat(path, &found) != 0 || !S_ISDIR(found.st_mode))
        return add_file(call, path, root_size, err);
    call->is_stream = call->has_many = true;
    BG_SCOPED(bg_free_at) struct dirent **entries = NULL;
    int count = scandir(path, &entries, holds_data, versionsort);
    if (count < 0)
        return bg_fail_errno(err, "cannot read the folder %s", path);
    barge_status status = BARGE_OK;
    for (int i = 0; i < count; i++) {
        BG_SCOPED(bg_free_at)
        char *below =
            bg_format("%s%s%s", path, path[strlen(path) - 1] == '/' ? "" : "/", entries[i]->d_name);
        if (status == BARGE_OK)
            status = add_path(call, below, root_size, err);
        free(entries[i]);
    }
    return status;
}

static barge_status add_matches(cli_call *call, const char *pattern, barge_error *err)
{
    BG_SCOPED(globfree) glob_t matches = {0};
    int failure = glob(pattern, GLOB_ERR, NULL, &matches);
    if (failure)
        return bg_fail(err, BARGE_INVALID_INPUT, "%s %s", pattern,
                       failure == GLOB_NOMATCH ? "matches no file"
                                               : "leads to a folder that cannot be read");
    call->is_stream = call->has_many = true;
    const char *slash = memrchr(pattern, '/', strcspn(pattern, "*?["));
    for (size_t i = 0; i < matches.gl_pathc; i++)
        BG_TRY(add_path(call, matches.gl_pathv[i], slash ? (size_t)(slash - pattern) : 0, err));
    return BARGE_OK;
}

static barge_status add_operand(cli_call *call, const char *operand, barge_error *err)
{
    struct stat found;
    if (strcmp(operand, CLI_STANDARD) == 0 && !call->name && !call->dry_run)
        return bg_fail(err, BARGE_INVALID_INPUT, "standard input needs a --name");
    if (strcmp(operand, CLI_STANDARD) == 0)
        return add_file(call, operand, 0, err);
    if (strpbrk(operand, "*?[") && stat(operand, &found) != 0)
        return add_matches(call, operand, err);
    size_t before = call->num_inputs;
    BG_TRY(add_path(call, operand, strlen(operand), err));
    if (call->num_inputs == before)
        return bg_fail(err, BARGE_INVALID_INPUT, "the folder %s has no file", operand);
    return BARGE_OK;
}

barge_status cli_find_inputs(cli_call *call, barge_error *err)
{
    call->has_many = call->num_operands > 1;
    call->is_stream |= call->has_many;
    for (size_t i = 0; i < call->num_operands; i++)
        BG_TRY(add_operand(call, call->operands[i], err));
    if (!call->num_inputs)
        return bg_fail(err, BARGE_INVALID_INPUT, "%s matches no file", call->operand);
    return BARGE_OK;
}

char *cli_folder_name(const cli_input *input)
{
    BG_SCOPED(bg_free_at) char *root = bg_duplicate(input->path, input->root_size);
    bool is_file = input->root_size == strlen(input->path);
    BG_SCOPED(bg_free_at) char *real = realpath(is_file ? dirname(root) : *root ? root : ".", NULL);
    return bg_duplicate_text(real ? basename(real) : "");
}
