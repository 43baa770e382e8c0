/* The two kinds of text that people write for the net: key files and addresses. */
#include "tests/unit/net/node.h"

#include <sys/stat.h>

#define KEY "00112233445566778899aabbccddeeff00112233445566778899AABBCCDDEEFF"

TEST(key_text_is_read_whatever_its_spacing)
{
    bg_cluster_keys keys;
    assert_ok(bg_cluster_keys_parse(bg_text_bytes("\xef\xbb\xbf# old\r\n " KEY " # x\r\n\n" KEY),
                                    &keys, &err));
    assert_int_equal(keys.count, 2);
    assert_int_equal(keys.key[1][1], 0x11);
    assert_int_equal(keys.key[1][31], 0xff);
    static const char *const bad[][2] = {
        {"# nothing\n", "holds no key"},
        {"\n" KEY "0", "line 2"},
        {KEY "\n" KEY "\n" KEY, "at most two"},
    };
    for (size_t i = 0; i < BG_COUNT_OF(bad); i++)
        assert_fails(bg_cluster_keys_parse(bg_text_bytes(bad[i][0]), &keys, &err),
                     BARGE_INVALID_INPUT, bad[i][1]);
    bg_bytes wide = {(const uint8_t *)"\xff\xfe#\0", 4};
    assert_fails(bg_cluster_keys_parse(wide, &keys, &err), BARGE_INVALID_INPUT, "UTF-16");
}

TEST(a_key_file_is_private_and_kept)
{
    const char *path = test_path("new/key");
    bg_cluster_keys first, second;
    assert_fails(bg_cluster_keys_load(path, &first, &err), BARGE_INVALID_INPUT, "barge keygen");
    assert_ok(bg_key_file_create(path, BG_KEY_REFUSE_EXISTING, &err));
    assert_ok(bg_cluster_keys_load(path, &first, &err));
    assert_fails(bg_key_file_create(path, BG_KEY_REFUSE_EXISTING, &err), BARGE_INVALID_INPUT,
                 "already exists");
    assert_ok(bg_key_file_create(path, BG_KEY_KEEP_EXISTING, &err));
    assert_ok(bg_cluster_keys_load(path, &second, &err));
    assert_memory_equal(first.key[0], second.key[0], BG_KEY_SIZE);
    assert_int_equal(chmod(path, 0644), 0);
    assert_fails(bg_cluster_keys_load(path, &first, &err), BARGE_INVALID_INPUT, "chmod 600");
}

TEST(addresses_come_back_as_written)
{
    static const char *const good[] = {"node-7.x:7700", "10.0.0.7:0", "[fe80::1%eth0]:65535",
                                       "[fe80%eth0]:1"};
    static const char *const bad[] = {"node", ":1",    "a:",    "a:65536",
                                      "a:1x", "::1:7", "a b:1", "[::1]"};
    bg_address address;
    char text[BG_ADDRESS_TEXT_SIZE];
    for (size_t i = 0; i < BG_COUNT_OF(good); i++) {
        assert_ok(bg_address_parse(good[i], &address, &err));
        assert_string_equal(bg_address_text(&address, text), good[i]);
    }
    for (size_t i = 0; i < BG_COUNT_OF(bad); i++)
        assert_fails(bg_address_parse(bad[i], &address, &err), BARGE_INVALID_INPUT, "HOST:PORT");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        NET_TEST(key_text_is_read_whatever_its_spacing),
        NET_TEST(a_key_file_is_private_and_kept),
        NET_TEST(addresses_come_back_as_written),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
