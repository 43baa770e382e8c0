/* The .barge file. */
#include "tests/unit/interop/interop_support.h"

#include "base/checksum.h"
#include "file/format.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define FIXTURE "tests/fixtures/table-v1.barge"
#define FIXTURE_ROWS "{1,\"Oslo\",[1,2]}\n{2,null,[3,4]}\n{3,\"\",[5,6]}\n"

static char folder[] = "/tmp/barge-file-XXXXXX", path[64];

static int make_folder(void **state)
{
    (void)state;
    return !mkdtemp(folder) || snprintf(path, sizeof path, "%s/t.barge", folder) < 0;
}

static int remove_folder(void **state)
{
    (void)state;
    unlink(path);
    return rmdir(folder);
}

static int files_in_folder(void)
{
    int count = -2;
    DIR *listing = opendir(folder);
    while (readdir(listing))
        count++;
    closedir(listing);
    return count;
}

static barge_table *fixture_table(void)
{
    barge_data *data = new_set();
    add_vector(data, "id", bg_host(), INT32, ITEMS(int32_t, 1, 2, 3));
    assert_ok(
        barge_data_add_strings(data, "city", (const char *[]){"Oslo", NULL, ""}, NULL, 3, &err));
    DLTensor layout = {
        .ndim = 2, .dtype = {.code = kDLBfloat, .bits = 16, .lanes = 1}, .shape = SHAPE(3, 2)};
    assert_ok(barge_data_add_tensor(data, "point",
                                    tensor_on(bg_host(), layout, ITEMS(int16_t, 1, 2, 3, 4, 5, 6)),
                                    BARGE_STREAM_NONE, &err));
    return pack_data(data);
}

static void write_fixture_table(void)
{
    barge_table *table = fixture_table();
    assert_ok(barge_file_write(table, path, 0600, &err));
    barge_table_release(table);
}

static void assert_holds_fixture(const char *file)
{
    barge_table *table;
    assert_ok(barge_file_open(file,
                              &(barge_file_options){.struct_size = sizeof(barge_file_options),
                                                    .validate = BARGE_VALIDATE_FULL},
                              &table, &err));
    assert_rows(table, FIXTURE_ROWS);
    DLManagedTensorVersioned *point;
    assert_ok(barge_column_to_dlpack(table, 3, BARGE_PART_VALUES, &point, &err));
    barge_table_release(table);
    assert_int_equal(point->dl_tensor.dtype.code, kDLBfloat);
    assert_int_equal(point->flags, DLPACK_FLAG_BITMASK_READ_ONLY);
    assert_int_equal(((int16_t *)point->dl_tensor.data)[5], 6);
    point->deleter(point);
}

static void flip_bit(off_t at)
{
    int fd = open(path, O_RDWR);
    uint8_t byte;
    assert_int_equal(pread(fd, &byte, 1, at), 1);
    byte ^= 1 << at % 8;
    assert_int_equal(pwrite(fd, &byte, 1, at), 1);
    close(fd);
}

TEST(version_1_stays_readable)
{
    assert_holds_fixture(FIXTURE);
}

DEVICE_TEST(tables_come_back_on_any_device_and_outlive_their_file)
{
    for (uint64_t seed = 0; seed < 8; seed++) {
        test_table host = test_table_random(seed, (test_shape){0});
        char *rows = test_rows_of_source(&host.source);
        barge_table *table = pack_on(&host, device), *mapped, *loaded;
        assert_ok(barge_file_write(table, path, 0600, &err));
        assert_ok(barge_file_open(path, NULL, &mapped, &err));
        assert_ok(barge_file_open(
            path,
            &(barge_file_options){.struct_size = sizeof(barge_file_options), .device = device->id},
            &loaded, &err));
        assert_int_equal(barge_table_device(loaded).type, device->id.type);
        write_fixture_table();
        assert_int_equal(files_in_folder(), 1);
        assert_rows(loaded, rows);
        assert_same_rows(rows, test_rows_of_table(mapped));
        barge_table_release(loaded);
        barge_table_release(mapped);
        barge_table_release(table);
    }
}

DEVICE_TEST(any_range_is_read_and_only_its_blocks_are_checked)
{
    enum { BLOCK = BG_FILE_BLOCK, RUN = BG_FILE_RUN, SIZE = 2 * RUN + 777 };
    uint8_t *bytes = bg_alloc(SIZE, 1);
    for (uint64_t i = 0, seed = 0; i < SIZE; i++)
        bytes[i] = (uint8_t)test_random(&seed);
    uint8_t *there = test_upload(device, bytes, SIZE);
    bg_file_contents contents = {.manifest = bg_text_bytes("odd"),
                                 .note = bg_text_bytes("a note"),
                                 .device = device,
                                 .buffer = there,
                                 .buffer_size = SIZE};
    assert_ok(bg_file_write(path, &contents, 0600, false, &err));
    bg_file *file;
    assert_ok(bg_file_open(path, &file, &err));
    assert_int_equal(file->file_size, bg_file_size(&contents));
    assert_true(bg_bytes_equal(file->manifest, contents.manifest));
    assert_true(bg_bytes_equal(file->note, contents.note));
    static const uint64_t ranges[][2] = {{5, 9},           {0, SIZE},    {BLOCK - 1, BLOCK + 2},
                                         {BLOCK, RUN + 1}, {7, 2 * RUN}, {SIZE - 1, 1}};
    for (size_t i = 0; i < BG_COUNT_OF(ranges); i++) {
        assert_ok(bg_file_read(file, ranges[i][0], ranges[i][1], device, there, &err));
        assert_device_memory_equal(device, there, bytes + ranges[i][0], ranges[i][1]);
    }
    assert_fails(bg_file_read(file, 1, SIZE, device, there, &err), BARGE_INVALID_INPUT, "t.barge");
    flip_bit((off_t)file->file_size - 1);
    assert_ok(bg_file_read(file, 0, SIZE - 777, device, there, &err));
    assert_fails(bg_file_read(file, SIZE - 777, 1, device, there, &err), BARGE_DATA_LOST,
                 "checksum");
    bg_file_close(file);
    bg_pool_free(device, there);
    free(bytes);
}

static void write_in_blocks_of(uint32_t block, const uint8_t *bytes, size_t size)
{
    bg_file_header header = {.major = 1,
                             .minor = 0,
                             .header_size = sizeof header,
                             .buffer_size = size,
                             .block_size = block};
    memcpy(header.magic, BG_FILE_MAGIC, sizeof header.magic);
    header.checksum = bg_checksum(&header.major, sizeof header - BG_FILE_CHECKED_FROM);
    FILE *file = fopen(path, "w");
    fwrite(&header, sizeof header, 1, file);
    for (size_t at = 0; at < size; at += block)
        fwrite(&(uint64_t){bg_checksum(bytes + at, bg_min(block, size - at))}, 8, 1, file);
    fseek(file, (long)bg_file_places_of(&header).buffer, SEEK_SET);
    fwrite(bytes, size, 1, file);
    assert_int_equal(fclose(file), 0);
}

TEST(blocks_of_other_sizes_are_read)
{
    enum { SIZE = 5 * BG_FILE_RUN + 3 };
    uint8_t *bytes = bg_alloc(SIZE, 1), *copy = bg_alloc(SIZE, 1);
    for (uint64_t i = 0, seed = 0; i < SIZE; i++)
        bytes[i] = (uint8_t)test_random(&seed);
    static const uint32_t blocks[] = {4097, BG_FILE_RUN, 2 * BG_FILE_RUN + 1, 16 * BG_FILE_RUN};
    for (size_t i = 0; i < BG_COUNT_OF(blocks); i++) {
        write_in_blocks_of(blocks[i], bytes, SIZE);
        bg_file *file;
        assert_ok(bg_file_open(path, &file, &err));
        assert_ok(bg_file_read(file, i, SIZE - 2 * i, bg_host(), copy, &err));
        assert_memory_equal(copy, bytes + i, SIZE - 2 * i);
        bg_file_close(file);
    }
    free(copy);
    free(bytes);
}

TEST(a_change_to_any_byte_is_found)
{
    write_fixture_table();
    bg_file *file;
    assert_ok(bg_file_open(path, &file, &err));
    for (uint64_t at = 0; at < file->file_size; at += at < 1024 ? 1 : 7) {
        bool is_identity = at < 8 || at == 16 || at == 17;
        flip_bit((off_t)at);
        assert_fails(barge_file_verify(path, &err),
                     is_identity ? BARGE_INVALID_INPUT : BARGE_DATA_LOST, "t.barge");
        barge_table *table = NULL;
        if (at >= file->buffer_offset) /* opening reads no data */
            assert_ok(barge_file_open(path, NULL, &table, &err));
        barge_table_release(table);
        flip_bit((off_t)at);
    }
    assert_int_equal(truncate(path, (off_t)file->file_size + 1), 0);
    assert_fails(barge_file_verify(path, &err), BARGE_DATA_LOST, "other bytes follow");
    for (off_t size = (off_t)file->file_size - 1; size >= 8; size /= 2) {
        assert_int_equal(truncate(path, size), 0);
        assert_fails(barge_file_verify(path, &err), BARGE_DATA_LOST, "cut short");
    }
    bg_file_close(file);
}

TEST(a_newer_minor_is_read_and_a_newer_major_is_named)
{
    write_fixture_table();
    size_t size;
    bg_file_header *header = (bg_file_header *)read_whole_file(path, &size);
    header->minor = 9;
    header->checksum =
        bg_checksum(&header->major, bg_file_places_of(header).checksums - BG_FILE_CHECKED_FROM);
    int fd = open(path, O_WRONLY);
    assert_int_equal(pwrite(fd, header, sizeof *header, 0), sizeof *header);
    assert_holds_fixture(path);
    header->major = 2;
    assert_int_equal(pwrite(fd, header, sizeof *header, 0), sizeof *header);
    assert_fails(barge_file_verify(path, &err), BARGE_INVALID_INPUT, "version 2.9");
    close(fd);
    free(header);
}

TEST(a_failed_write_leaves_the_old_file_and_nothing_else)
{
    write_fixture_table();
    barge_table *table = pack_data(new_set());
    struct rlimit old;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &old), 0);
    signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){.rlim_cur = 100, .rlim_max = old.rlim_max}), 0);
    barge_status status = barge_file_write(table, path, 0600, NULL);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &old), 0);
    assert_int_not_equal(status, BARGE_OK);
    assert_int_equal(files_in_folder(), 1);
    assert_holds_fixture(path);
    barge_table_release(table);
}

TEST(links_are_followed_and_only_regular_files_are_used)
{
    char other[64];
    snprintf(other, sizeof other, "%s/other", folder);
    barge_table *table = fixture_table();
    close(creat(path, 0666));
    assert_int_equal(symlink("t.barge", other), 0);
    assert_ok(barge_file_write(table, other, 0600, &err));
    assert_holds_fixture(path);
    struct stat facts;
    assert_int_equal(stat(path, &facts), 0);
    assert_int_equal(facts.st_mode & 0777, 0600);
    assert_int_equal(unlink(other), 0);
    assert_fails(barge_file_verify(other, &err), BARGE_SYSTEM_ERROR, "No such file");
    assert_int_equal(mkfifo(other, 0600), 0);
    assert_fails(barge_file_write(table, other, 0600, &err), BARGE_INVALID_INPUT, "not a regular");
    assert_fails(barge_file_verify(other, &err), BARGE_INVALID_INPUT, "not a regular");
    assert_int_equal(unlink(other), 0);
    barge_table_release(table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(version_1_stays_readable),
        ON_EACH_DEVICE(tables_come_back_on_any_device_and_outlive_their_file),
        ON_EACH_DEVICE(any_range_is_read_and_only_its_blocks_are_checked),
        cmocka_unit_test(blocks_of_other_sizes_are_read),
        cmocka_unit_test(a_change_to_any_byte_is_found),
        cmocka_unit_test(a_newer_minor_is_read_and_a_newer_major_is_named),
        cmocka_unit_test(a_failed_write_leaves_the_old_file_and_nothing_else),
        cmocka_unit_test(links_are_followed_and_only_regular_files_are_used),
    };
    return cmocka_run_group_tests(tests, make_folder, remove_folder);
}
