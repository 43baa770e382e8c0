/* Settings from files, variables and flags. */
#include "tests/support/check.h"

#include "base/checked.h"
#include "base/units.h"
#include "settings/load.h"
#include "settings/table.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define LOAD(settings, ...) \
    bg_settings_load(BG_COUNT_OF(((char *[]){"barged", __VA_ARGS__})), \
                     (char *[]){"barged", __VA_ARGS__}, settings, &err)

/* Appends the settings that `content` gives to `out`, unless that is NULL. */
static barge_status parse(bg_bytes content, bg_writer *out, barge_error *err)
{
    bg_settings settings;
    bg_settings_init(&settings);
    barge_status status = bg_settings_parse(content, "/etc/barge/barged.conf", &settings, err);
    if (out)
        bg_settings_put(&settings, out);
    bg_settings_free(&settings);
    return status;
}

static void assert_same_settings(const char *clean, bg_bytes other)
{
    bg_writer wanted = {0}, got = {0};
    assert_ok(parse(bg_text_bytes(clean), &wanted, &err));
    assert_ok(parse(other, &got, &err));
    assert_string_equal((char *)wanted.data, (char *)got.data);
    bg_writer_free(&wanted);
    bg_writer_free(&got);
}

TEST(defaults_suit_one_machine)
{
    bg_settings settings;
    assert_ok(LOAD(&settings));
    assert_string_equal(settings.listen, "127.0.0.1:7477");
    assert_int_equal(settings.peer_timeout, 10 * BG_SECOND);
    assert_int_equal(settings.idle_release, 10 * BG_SECOND);
    assert_int_equal(settings.stay_warm, 600 * BG_SECOND);
    assert_int_equal(settings.retry_window, 60 * BG_SECOND);
    assert_int_equal(settings.drain_timeout, 30 * BG_SECOND);
    assert_int_equal(settings.socket_mode, 0600);
    assert_int_equal(settings.exit_with_fd, -1);
    assert_int_equal(settings.log_level, BG_LOG_INFO);
    assert_true(settings.key_file_is_default && settings.host_memory >= BG_MIB);
    assert_true(*settings.name && *settings.socket && *settings.key_file && *settings.spill_dir);
    assert_false(*settings.metrics || *settings.peer_dir || *settings.ucx_transports ||
                 *settings.socket_group || *settings.config_file || settings.gpu_memory);
    bg_settings_free(&settings);
    assert_ok(LOAD(&settings, "--idle-release=10s"));
    assert_int_equal(settings.stay_warm, 0);
    bg_settings_free(&settings);
}

TEST(flags_override_variables_which_override_the_file)
{
    char path[] = "/tmp/barge-settings-XXXXXX";
    int fd = mkstemp(path);
    assert_true(dprintf(fd, "name = file\nhost_memory = 1G\npack = client\nkey_file = key\n"
                            "peer = a=one:1, b=two:2\n") > 0);
    close(fd);
    setenv("BARGE_NAME", "variable", 1);
    setenv("BARGE_HOST_MEMORY", "2G", 1);
    setenv("BARGE_PACK", "", 1);
    bg_settings settings;
    assert_ok(LOAD(&settings, "--host-memory=3G", "--encrypt", "--config", path, "--peer",
                   "b=[::1]:3", "--spill_dir", "none", "--ucx-ports", "7500-7599"));
    unsetenv("BARGE_NAME");
    unsetenv("BARGE_HOST_MEMORY");
    unlink(path);
    assert_string_equal(settings.name, "variable");
    assert_int_equal(settings.host_memory, 3 * BG_GIB);
    assert_int_equal(settings.pack, BARGE_PACKER_CLIENT);
    assert_string_equal(settings.key_file, "/tmp/key");
    assert_string_equal(settings.spill_dir, "");
    assert_true(settings.encrypt && !settings.key_file_is_default);
    assert_int_equal(settings.ucx_port_low * 10000 + settings.ucx_port_high, 75007599);
    assert_int_equal(settings.num_peers, 2);
    assert_string_equal(settings.peers[1].address, "[::1]:3");
    bg_settings_free(&settings);
}

TEST(the_way_a_file_is_saved_makes_no_difference)
{
    static const char *const forms[] = {
        "host_memory = 1536M\r\npeer = a=h:1\r\nencrypt = yes\r\n",
        "host_memory = 1536M\rpeer = a=h:1\rencrypt = yes",
        "\ufeffHOST_MEMORY=1.5g\nPEER=a=h:1\nEncrypt=TRUE\n",
        "\n  Host Memory\t=\t1536\u00a0MiB  # cap\n; note\npeer a = h:1\n\nencrypt = on \n",
        "host-memory = \"1536 MB\" # cap\npeer = 'a=h:1'\nencrypt = \u201cyes\u201d\n",
        ("host\u00a0memory\u00a0=\u202f1536M\u200b\n\ufeffpeer\u00a0a\u00a0=\u00a0h:1,\u00a0\n"
         "encrypt = \" yes \"\u00a0# on\n\x1a"),
    };
    for (size_t i = 0; i < BG_COUNT_OF(forms); i++)
        assert_same_settings("host_memory = 1536M\npeer = a=h:1\nencrypt = yes\n",
                             bg_text_bytes(forms[i]));
    static const uint16_t utf16[] = u"\ufeffname = Zürich\r\n";
    assert_same_settings("name = Zürich", (bg_bytes){(const uint8_t *)utf16, sizeof utf16 - 2});
}

TEST(nothing_inside_a_value_is_rewritten)
{
    static const char *const cases[][2] = {
        {"a\u00a0b\u202fc\u200bd\ufeffe\x1az", "a\u00a0b\u202fc\u200bd\ufeffe\x1az"},
        {"the \u201cfast\u201d one # comment", "the \u201cfast\u201d one"},
        {"\"the \u201cfast\u201d one\"", "the \u201cfast\u201d one"},
        {"\u201cthe \"fast\" #1\u201d", "the \"fast\" #1"},
        {"'\u201cfast\u201d'", "\u201cfast\u201d"},
        {"\u00a0\" a\u00a0\"\u00a0", " a\u00a0"},
    };
    for (size_t i = 0; i < BG_COUNT_OF(cases); i++) {
        bg_writer content = {0}, printed = {0};
        bg_put_format(&content, "name = %s\r\nspill_dir = %s\r\n", cases[i][0], cases[i][0]);
        assert_ok(parse(bg_written(&content), &printed, &err));
        bg_settings settings;
        bg_settings_init(&settings);
        assert_ok(bg_settings_parse(bg_written(&content), "barged.conf", &settings, &err));
        assert_string_equal(settings.name, cases[i][1]);
        assert_string_equal(settings.spill_dir, cases[i][1]);
        assert_ok(bg_settings_parse(bg_written(&printed), "barged.conf", &settings, &err));
        assert_string_equal(settings.name, cases[i][1]);
        bg_settings_free(&settings);
        bg_writer_free(&content);
        bg_writer_free(&printed);
    }
}

TEST(errors_give_the_file_the_line_and_the_cause)
{
    static const char *const cases[][2] = {
        {"\r\nhost_memroy = 1G",
         "/etc/barge/barged.conf:2: unknown setting \"host_memroy\"; did you mean host_memory?"},
        {"peer timout = 5s", "did you mean peer_timeout?"},
        {"host_memory 1G", ":1: \"host_memory 1G\" is not NAME = VALUE"},
        {"host_memory = 1,5G", "host_memory: \"1,5G\" is not a size"},
        {"host_memory = -1G", "is not a size"},
        {"host_memory = 512", "the least is 1M"},
        {"host_memory = 99999999999999999999G", "too large"},
        {"host_memory = 16384P", "too large"},
        {"host_memory =", "missing"},
        {"spill_dir =", "missing"},
        {"peer_timeout = 10", "with a unit"},
        {"pack = fast", "auto|daemon|client"},
        {"encrypt = maybe", "neither yes nor no"},
        {"socket_mode = 0688", "octal"},
        {"key_file = none", "cannot be none"},
        {"ucx_ports = 9-8", "LOW-HIGH"},
        {"peer = h:1", "NAME=HOST:PORT"},
        {"peer = a=h:1 b=h:2", "comma"},
        {"name = \"open", "quotes"},
        {"name = Z\xfcrich", "UTF-8"},
        {"listen = nowhere", "listen: "},
    };
    for (size_t i = 0; i < BG_COUNT_OF(cases); i++)
        assert_fails(parse(bg_text_bytes(cases[i][0]), NULL, &err), BARGE_INVALID_INPUT,
                     cases[i][1]);

    bg_settings settings;
    assert_fails(LOAD(&settings, "--listne", "h:1"), BARGE_INVALID_INPUT, "did you mean --listen?");
    assert_fails(LOAD(&settings, "--name"), BARGE_INVALID_INPUT, "needs a value");
    assert_fails(LOAD(&settings, "stray"), BARGE_INVALID_INPUT, "unexpected argument");
    assert_fails(LOAD(&settings, "--config", "/absent"), BARGE_SYSTEM_ERROR, "/absent");
    setenv("BARGE_GPU_MEMORY", "lots", 1);
    assert_fails(LOAD(&settings), BARGE_INVALID_INPUT, "BARGE_GPU_MEMORY: \"lots\"");
    unsetenv("BARGE_GPU_MEMORY");
}

TEST(printed_settings_read_back_the_same)
{
    const char *content = "name = \"a #1\"\npeer = a=h:1,b=h:2\nucx_ports = 1-2\nspill_dir = none\n"
                          "gpu_memory = 1.25G\nidle_release = 0\npeer_timeout = 1.5 min\n";
    bg_writer printed = {0};
    assert_ok(parse(bg_text_bytes(content), &printed, &err));
    assert_non_null(strstr((char *)printed.data, "gpu_memory = 1280M\n"));
    assert_non_null(strstr((char *)printed.data, "peer_timeout = 90s\n"));
    assert_same_settings(content, bg_written(&printed));
    bg_writer_free(&printed);
}

int main(void)
{
    clearenv();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults_suit_one_machine),
        cmocka_unit_test(flags_override_variables_which_override_the_file),
        cmocka_unit_test(the_way_a_file_is_saved_makes_no_difference),
        cmocka_unit_test(nothing_inside_a_value_is_rewritten),
        cmocka_unit_test(errors_give_the_file_the_line_and_the_cause),
        cmocka_unit_test(printed_settings_read_back_the_same),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
