#include "base/checked.h"
#include "tests/support/devices.h"
#include "tests/unit/device/child.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

static void put(const bg_mapping *mapping, uint64_t offset, const char *text)
{
    assert_ok(bg_copy(mapping->device, mapping->base + offset, bg_host(), text, 4, &err));
}

static void answer(bg_device *device, const child_brief *brief)
{
    bg_mapping writable = {0}, read_only = {0};
    assert_ok(bg_share_open(device, &brief->share, true, &writable, &err));
    assert_ok(bg_share_open(device, &brief->share, false, &read_only, &err));
    assert_int_equal(writable.size, brief->share.size);
    assert_device_memory_equal(device, writable.base + brief->number, "ping", 4);
    put(&writable, brief->number, "pong");
    bg_share_close(&writable);
    assert_device_memory_equal(device, read_only.base + brief->number, "pong", 4);
    bg_share_close(&read_only);
    bg_share_close(&read_only);
}

static void doubt_the_size(bg_device *device, const child_brief *brief)
{
    const uint64_t claims[] = {0, brief->share.size + 1, brief->share.size + BG_SLAB_STEP,
                               UINT64_MAX - BG_SLAB_STEP + 1};
    for (size_t i = 0; i < BG_COUNT_OF(claims); i++) {
        bg_share share = brief->share;
        share.size = claims[i];
        bg_mapping mapping = {0};
        assert_int_not_equal(bg_share_open(device, &share, false, &mapping, NULL), BARGE_OK);
        assert_null(mapping.device);
    }
    assert_false(bg_device_has_failed(NULL));
}

DEVICE_TEST(another_process_shares_a_slab_and_no_more)
{
    for (bg_sharing sharing = BG_SHARE_DESCRIPTOR; sharing <= BG_SHARE_IPC; sharing++) {
        bg_mapping slab = {0};
        bg_share share = {0};
        assert_ok(bg_slab_create(device, BG_SLAB_STEP + 1, sharing, &slab, &share, &err));
        assert_int_equal(slab.size, 2 * BG_SLAB_STEP);
        assert_true(share.fd < 0 || fcntl(share.fd, F_GETFD) == FD_CLOEXEC);
        put(&slab, slab.size - 4, "ping");
        run_in_new_process(answer, device, &share, slab.size - 4);
        assert_device_memory_equal(device, slab.base + slab.size - 4, "pong", 4);
        run_in_new_process(doubt_the_size, device, &share, 0);
        bg_slab_destroy(&slab, &share, true);
    }
}

static void answer_and_try_to_pass_it_on(bg_device *device, const child_brief *brief)
{
    answer(device, brief);
    bg_mapping mapping = {0};
    const uint8_t *base;
    bg_share again;
    assert_ok(bg_share_open(device, &brief->share, false, &mapping, &err));
    assert_fails(bg_share_export(device, mapping.base, &base, &again, &err), BARGE_UNSUPPORTED,
                 "shared");
}

DEVICE_TEST(another_process_opens_an_exported_allocation)
{
    uint8_t *memory = test_device_alloc(device, 1000);
    assert_ok(bg_copy(device, memory + 996, bg_host(), "ping", 4, &err));
    const uint8_t *base = NULL;
    bg_share share = {0};
    assert_ok(bg_share_export(device, memory + 500, &base, &share, &err));
    assert_ptr_equal(base, memory);
    assert_int_equal(share.sharing, BG_SHARE_IPC);
    run_in_new_process(answer_and_try_to_pass_it_on, device, &share, 996);
    assert_device_memory_equal(device, memory + 996, "pong", 4);
    if (share.fd >= 0)
        close(share.fd);
    bg_pool_free(device, memory);
}

DEVICE_TEST(private_memory_and_slabs_are_not_exported)
{
    bg_mapping slab = {0};
    bg_share share = {0}, exported;
    const uint8_t *base;
    assert_ok(bg_slab_create(device, 1, BG_SHARE_DESCRIPTOR, &slab, &share, &err));
    assert_fails(bg_share_export(device, slab.base, &base, &exported, &err), BARGE_UNSUPPORTED,
                 "shared");
    assert_fails(bg_share_export(device, &slab, &base, &exported, &err), BARGE_UNSUPPORTED,
                 "shared");
    bg_slab_destroy(&slab, &share, true);
}

DEVICE_TEST(malformed_shares_are_refused)
{
    int unsealed = memfd_create("unsealed", MFD_CLOEXEC);
    assert_int_equal(ftruncate(unsealed, BG_SLAB_STEP), 0);
    const bg_share shares[] = {{BG_SHARE_DESCRIPTOR, -1, BG_SLAB_STEP},
                               {BG_SHARE_DESCRIPTOR, unsealed, BG_SLAB_STEP},
                               {BG_SHARE_IPC, -1, BG_SLAB_STEP, "junk"},
                               {(bg_sharing)7, unsealed, BG_SLAB_STEP}};
    for (size_t i = 0; i < BG_COUNT_OF(shares); i++) {
        bg_mapping mapping;
        assert_int_not_equal(bg_share_open(device, &shares[i], true, &mapping, NULL), BARGE_OK);
    }
    assert_false(bg_device_has_failed(NULL));
    close(unsealed);
}

static void write_through_a_read_only_mapping(bg_device *device, const child_brief *brief)
{
    bg_mapping mapping = {0};
    assert_ok(bg_share_open(device, &brief->share, false, &mapping, &err));
    if (bg_is_host(device))
        assert_int_equal(read(open("/dev/zero", O_RDONLY), mapping.base, 4), -1);
    else
        assert_int_equal(bg_copy(device, mapping.base, bg_host(), "oops", 4, NULL),
                         BARGE_DEVICE_ERROR);
}

DEVICE_TEST(a_read_only_mapping_refuses_writes_and_outlives_its_slab)
{
    bg_mapping slab = {0}, mapping = {0};
    bg_share share = {0};
    assert_ok(bg_slab_create(device, 1, BG_SHARE_DESCRIPTOR, &slab, &share, &err));
    put(&slab, 0, "kept");
    run_in_new_process(write_through_a_read_only_mapping, device, &share, 0);
    assert_ok(bg_share_open(device, &share, false, &mapping, &err));
    bg_slab_destroy(&slab, &share, false);
    assert_device_memory_equal(device, mapping.base, "kept", 4);
    bg_share_close(&mapping);
}

TEST(a_discarded_host_slab_gives_its_pages_back)
{
    bg_mapping slab = {0}, mapping = {0};
    bg_share share = {0};
    assert_ok(bg_slab_create(bg_host(), 1, BG_SHARE_DESCRIPTOR, &slab, &share, &err));
    assert_int_equal(ftruncate(share.fd, 0), -1);
    put(&slab, 0, "gone");
    assert_ok(bg_share_open(bg_host(), &share, false, &mapping, &err));
    bg_slab_destroy(&slab, &share, true);
    assert_memory_equal(mapping.base, "\0\0\0", 4);
    bg_share_close(&mapping);
}

static int count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;
    while (folder && readdir(folder))
        count++;
    closedir(folder);
    return count;
}

DEVICE_TEST(slabs_leave_no_descriptor_behind)
{
    int before = 0;
    for (int round = 0; round < 8; round++) {
        if (round == 2) /* a driver opens some files for good at its first use */
            before = count_descriptors();
        bg_mapping slab = {0};
        bg_share share = {0};
        assert_fails(bg_slab_create(device, (uint64_t)1 << 58, round % 2, &slab, &share, &err),
                     BARGE_NO_SPACE, "making a slab");
        assert_ok(bg_slab_create(device, 1, round % 2, &slab, &share, &err));
        bg_slab_destroy(&slab, &share, true);
    }
    assert_int_equal(count_descriptors(), before);
}

int main(int argc, char **argv)
{
    act_if_child(argc, argv);
    const struct CMUnitTest tests[] = {
        ON_EACH_DEVICE(another_process_shares_a_slab_and_no_more),
        ON_EACH_ACCELERATOR(another_process_opens_an_exported_allocation),
        ON_EACH_DEVICE(private_memory_and_slabs_are_not_exported),
        ON_EACH_DEVICE(malformed_shares_are_refused),
        ON_EACH_DEVICE(a_read_only_mapping_refuses_writes_and_outlives_its_slab),
        cmocka_unit_test(a_discarded_host_slab_gives_its_pages_back),
        ON_EACH_DEVICE(slabs_leave_no_descriptor_behind),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
