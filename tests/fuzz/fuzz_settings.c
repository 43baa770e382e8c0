/* The settings file. Any content either loads, or fails with a message that names the file. */
#include "tests/fuzz/fuzz.h"

#include "base/checked.h"
#include "settings/load.h"
#include "settings/table.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    bg_log_configure(BG_LOG_ERROR, BG_LOG_LOGFMT);
    bg_settings settings;
    barge_error err = {0};
    bg_settings_init(&settings);
    if (bg_settings_parse((bg_bytes){data, size}, "/etc/fuzz.conf", &settings, &err) != BARGE_OK)
        BG_ASSERT(err.status == BARGE_INVALID_INPUT && strstr(err.message, "/etc/fuzz.conf"));
    bg_writer printed = {0};
    bg_settings_put(&settings, &printed);
    bg_writer_free(&printed);
    bg_settings_free(&settings);
    return 0;
}

void fuzz_make_seeds(void (*emit)(const void *, size_t))
{
    static const char *const files[] = {
        "\ufeffName = \"node 1\" # this one\r\nHost Memory = 1.5 GiB\r\npeer_timeout = 2 min\r\n",
        "peer a=one:1\npeer = b=[::1]:2, c=10.0.0.3:3\nucx_ports = 7500-7599\nkey_file = ~/key\n",
        "; note\nspill_dir = spill\nsocket_mode = 660\nexit_with_fd = 3\nmetrics = localhost:0\n",
    };
    for (size_t i = 0; i < BG_COUNT_OF(files); i++)
        emit(files[i], strlen(files[i]));
    static const uint16_t utf16[] = u"\ufeffname = Zürich\r\n";
    emit(utf16, sizeof utf16 - 2);

    bg_settings defaults;
    bg_writer printed = {0};
    bg_settings_init(&defaults);
    bg_settings_put(&defaults, &printed);
    emit(printed.data, printed.size);
    bg_writer_free(&printed);
    bg_settings_free(&defaults);
}
