/* Which format the file of a send or recv has, and which options suit it. */
#include "cli/options.h"

#include "base/memory.h"
#include "base/units.h"

#include <ctype.h>
#include <libgen.h>

typedef struct file_kind {
    const char *name, *extensions;
} file_kind;

#define FORMAT_NAMES "parquet, arrow, arrows, csv, tsv, jsonl, json, npy"

static const file_kind formats[] = {
    {.name = "parquet", .extensions = ".parquet .pq .parq"},
    {.name = "arrow", .extensions = ".arrow .feather .ipc .arrow_file"},
    {.name = "arrows", .extensions = ".arrows .stream .arrow_stream"},
    {.name = "csv", .extensions = ".csv .txt .psv"},
    {.name = "tsv", .extensions = ".tsv .tab"},
    {.name = "jsonl", .extensions = ".jsonl .ndjson"},
    {.name = "json", .extensions = ".json"},
    {.name = "npy", .extensions = ".npy"},
    {.name = "barge", .extensions = CLI_BARGE_EXTENSION},
    {0},
};

/* The names are pyarrow's. */
static const file_kind compressions[] = {
    {.name = "gzip", .extensions = ".gz"},
    {.name = "bz2", .extensions = ".bz2"},
    {.name = "zstd", .extensions = ".zst"},
    {.name = "lz4", .extensions = ".lz4"},
    {0},
};

/* The name of the kind that has `extension`, in any case, or else NULL. */
static const char *kind_with(const file_kind *kinds, const char *extension)
{
    char lower[16] = "";
    for (size_t i = 0; extension && extension[i] && i < sizeof lower - 1; i++)
        lower[i] = (char)tolower((unsigned char)extension[i]);
    while (kinds->name && !cli_has_word(kinds->extensions, lower))
        kinds++;
    return kinds->name;
}

/* Fills in `stem` and `compression`, and returns the format that the extension names, if any. */
static const char *split_file_name(cli_call *call)
{
    char *path = bg_duplicate_text(call->file), *stem = bg_duplicate_text(basename(path));
    free(path);
    char *extension = strrchr(stem, '.');
    call->compression = kind_with(compressions, extension);
    if (call->compression) {
        *extension = '\0';
        extension = strrchr(stem, '.');
    }
    const char *format = kind_with(formats, extension);
    if (extension && extension != stem) /* a hidden file such as .trips keeps its whole name */
        *extension = '\0';
    free(call->stem);
    call->stem = stem;
    return format;
}

static barge_status read_delimiter(const char **value, barge_error *err)
{
    if (cli_has_word("tab \\t space", *value))
        *value = **value == 's' ? " " : "\t";
    if (strlen(*value) != 1 || !isascii(**value) || strchr("\r\n\"'\\", **value))
        return bg_fail(err, BARGE_INVALID_INPUT, "expected one ASCII character, `tab` or `space`");
    return BARGE_OK;
}

static barge_status check_value(cli_format_option *given, barge_error *err)
{
    const cli_option *option = given->option;
    uint64_t count = 0;
    if (option->kind == CLI_COUNT)
        BG_TRY(bg_count_parse(given->value, &count, err));
    if (count > INT64_MAX) /* the most that Python takes as an index */
        return bg_fail(err, BARGE_INVALID_INPUT, "%s is too large", bg_quote(given->value).text);
    if (option->kind == CLI_DELIMITER)
        return read_delimiter(&given->value, err);
    if (option->kind == CLI_CHOICE ? !cli_has_word(option->value_name, given->value)
                                   : option->kind == CLI_PAIR && !strchr(given->value, '='))
        return bg_fail(err, BARGE_INVALID_INPUT, "expected %s, not %s", option->value_name,
                       bg_quote(given->value).text);
    return BARGE_OK;
}

static barge_status check_format_options(cli_call *call, barge_error *err)
{
    for (size_t i = 0; i < call->num_format_options; i++) {
        const cli_option *option = call->format_options[i].option;
        if (!cli_has_word(option->formats, call->format))
            return bg_fail(err, BARGE_INVALID_INPUT, "--%s does not apply to %s files",
                           option->name, call->format);
        if (check_value(&call->format_options[i], err) != BARGE_OK)
            return bg_explain(err, BARGE_INVALID_INPUT, "--%s", option->name);
    }
    return BARGE_OK;
}

static barge_status check_barge_file(const cli_call *call, barge_error *err)
{
    const char *option = call->num_format_options ? call->format_options[0].option->name
                         : call->format           ? "format"
                         : call->dry_run          ? "dry-run"
                                                  : NULL;
    if (option)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "unknown option \"--%s\" for a .barge file, which takes no format's options",
                       option);
    if (call->compression)
        return bg_fail(err, BARGE_INVALID_INPUT, "a .barge file cannot be compressed");
    return BARGE_OK;
}

static barge_status choose_for_file(cli_call *call, barge_error *err)
{
    const char *by_extension = call->file ? split_file_name(call) : "barge";
    if (call->file && strcmp(call->file, CLI_STANDARD) == 0)
        by_extension = "arrows";
    if (by_extension && strcmp(by_extension, "barge") == 0)
        return check_barge_file(call, err);
    if (call->format && !cli_has_word(FORMAT_NAMES, call->format))
        return bg_fail(err, BARGE_INVALID_INPUT, "--format: %s is not one of " FORMAT_NAMES,
                       bg_quote(call->format).text);
    call->format = call->format ? call->format : by_extension;
    if (!call->format)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "the extension of %s names no format that Barge knows; give --format with "
                       "one of " FORMAT_NAMES,
                       call->file);
    if (call->compression && !cli_has_word(CLI_TEXT_FORMATS, call->format))
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "only CSV, TSV and JSON files may be compressed as %s",
                       strrchr(call->file, '.'));
    return check_format_options(call, err);
}

static barge_status choose_for_inputs(cli_call *call, barge_error *err)
{
    const char *given = call->format;
    const cli_input *shown = NULL;
    BG_TRY(cli_find_inputs(call, err));
    BG_EACH (input, call->inputs, call->num_inputs) {
        call->file = input->path;
        call->format = given;
        BG_TRY(choose_for_file(call, err));
        input->format = call->format;
        input->compression = call->compression;
        shown = shown && shown->format ? shown : input;
    }
    if (shown && call->has_many) {
        call->file = shown->path;
        call->format = shown->format;
        free(call->stem);
        call->stem = cli_folder_name(call->inputs);
    }
    return BARGE_OK;
}

barge_status cli_choose_format(cli_call *call, barge_error *err)
{
    if (call->command == &cli_send)
        return choose_for_inputs(call, err);
    call->file = call->output;
    if (call->json && call->file && strcmp(call->file, CLI_STANDARD) == 0)
        return bg_fail(err, BARGE_INVALID_INPUT, "--json and -o - cannot share standard output");
    return choose_for_file(call, err);
}
