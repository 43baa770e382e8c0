#include "net/link/key.h"

#include "base/memory.h"
#include "base/paths.h"
#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_FILE_SIZE 16384

barge_status bg_key_generate(char text[BG_KEY_TEXT_SIZE], barge_error *err)
{
    uint8_t key[BG_KEY_SIZE];
    if (getentropy(key, sizeof key) != 0)
        return bg_fail_errno(err, "cannot get random bytes for a key");
    for (size_t i = 0; i < sizeof key; i++)
        snprintf(text + 2 * i, 3, "%02x", key[i]);
    explicit_bzero(key, sizeof key);
    return BARGE_OK;
}

static barge_status write_new_key(int fd, const char *path, barge_error *err)
{
    char text[BG_KEY_TEXT_SIZE];
    BG_TRY(bg_key_generate(text, err));
    int written = dprintf(fd, "# Barge cluster key. Keep it secret.\n%s\n", text);
    explicit_bzero(text, sizeof text);
    if (written < 0 || fchmod(fd, 0600) != 0 || fsync(fd) != 0)
        return bg_fail_errno(err, "cannot write the key file %s", path);
    return BARGE_OK;
}

/* Unlike a rename, a link fails if the name is taken, on network file systems too. */
static barge_status publish(const char *draft, const char *path, bg_key_overwrite overwrite,
                            barge_error *err)
{
    int result = overwrite == BG_KEY_REPLACE_EXISTING ? rename(draft, path) : link(draft, path);
    if (result != 0 && (errno == EPERM || errno == ENOTSUP) && overwrite != BG_KEY_REPLACE_EXISTING)
        result = renameat2(AT_FDCWD, draft, AT_FDCWD, path, RENAME_NOREPLACE);
    if (result == 0 || (errno == EEXIST && overwrite == BG_KEY_KEEP_EXISTING))
        return BARGE_OK;
    if (errno == EEXIST)
        return bg_fail(err, BARGE_INVALID_INPUT, "the key file %s already exists", path);
    return bg_fail_errno(err, "cannot create the key file %s", path);
}

barge_status bg_key_file_create(const char *path, bg_key_overwrite overwrite, barge_error *err)
{
    if (overwrite == BG_KEY_KEEP_EXISTING && access(path, F_OK) == 0)
        return BARGE_OK;
    BG_TRY(bg_make_folder_of(path, err));
    BG_SCOPED(bg_free_at) char *draft = bg_format("%s.XXXXXX", path);
    BG_SCOPED(bg_close_at) int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0)
        return bg_fail_errno(err, "cannot create the key file %s", path);
    barge_status status = write_new_key(fd, path, err);
    if (status == BARGE_OK)
        status = publish(draft, path, overwrite, err);
    unlink(draft);
    return status;
}

/* What is left of a line without its comment and the spaces around it. */
static bg_bytes content_of(bg_bytes line)
{
    const uint8_t *comment = memchr(line.data, '#', line.size);
    if (comment)
        line.size = (size_t)(comment - line.data);
    while (line.size && isspace(line.data[line.size - 1]))
        line.size--;
    while (line.size && isspace(line.data[0]))
        line = bg_bytes_at(line.data + 1, line.size - 1);
    return line;
}

static bool decode(bg_bytes digits, uint8_t key[BG_KEY_SIZE])
{
    if (digits.size != BG_KEY_TEXT_SIZE - 1)
        return false;
    for (size_t i = 0; i < digits.size; i++) {
        int value = OPENSSL_hexchar2int(digits.data[i]);
        if (value < 0)
            return false;
        key[i / 2] = (uint8_t)(key[i / 2] << 4 | value);
    }
    return true;
}

/* A line ends in LF, CRLF or CR. */
static bg_bytes take_line(bg_reader *reader)
{
    size_t size = 0;
    while (size < reader->left && reader->at[size] != '\n' && reader->at[size] != '\r')
        size++;
    if (size + 1 < reader->left && memcmp(reader->at + size, "\r\n", 2) == 0)
        size++;
    return bg_get_raw(reader, size + (size < reader->left));
}

barge_status bg_cluster_keys_parse(bg_bytes text, bg_cluster_keys *keys, barge_error *err)
{
    bg_cluster_keys found = {0};
    bg_reader reader = bg_read(text);
    if (text.size >= 3 && memcmp(text.data, "\xef\xbb\xbf", 3) == 0)
        bg_get_raw(&reader, 3);
    if (text.size && memchr(text.data, '\0', text.size))
        return bg_fail(err, BARGE_INVALID_INPUT, "it is UTF-16 or binary; save it as UTF-8");
    for (size_t number = 1; reader.left; number++) {
        bg_bytes digits = content_of(take_line(&reader));
        if (digits.size == 0)
            continue;
        if (found.count == BG_MAX_KEYS)
            return bg_fail(err, BARGE_INVALID_INPUT, "line %zu: at most two keys are allowed",
                           number);
        if (!decode(digits, found.key[found.count++]))
            return bg_fail(err, BARGE_INVALID_INPUT,
                           "line %zu: a key is 64 hexadecimal digits; `barge keygen` makes one",
                           number);
    }
    if (found.count == 0)
        return bg_fail(err, BARGE_INVALID_INPUT, "it holds no key; `barge keygen` makes one");
    *keys = found;
    explicit_bzero(&found, sizeof found);
    return BARGE_OK;
}

/* Root may let a group read its file, which is how systemd and Kubernetes hand out secrets. */
static barge_status check_access(int fd, const char *path, barge_error *err)
{
    struct stat facts;
    if (fstat(fd, &facts) != 0)
        return bg_fail_errno(err, "cannot read the key file %s", path);
    if (!S_ISREG(facts.st_mode))
        return bg_fail(err, BARGE_INVALID_INPUT, "the key file %s is not a regular file", path);
    if (facts.st_uid != geteuid() && facts.st_uid != 0)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "the key file %s belongs to another user (uid %u); run: chown %u %s", path,
                       (unsigned)facts.st_uid, (unsigned)geteuid(), path);
    bool is_handed_out = facts.st_uid == 0 && (geteuid() != 0 || !(facts.st_mode & S_IWUSR));
    if (facts.st_mode & (is_handed_out ? 0037 : 0077))
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "the key file %s has unsafe permissions (%04o): other users can reach it; "
                       "run: chmod 600 %s",
                       path, (unsigned)facts.st_mode & 07777, path);
    return BARGE_OK;
}

barge_status bg_cluster_keys_load(const char *path, bg_cluster_keys *keys, barge_error *err)
{
    BG_SCOPED(bg_close_at) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0 && errno == ENOENT)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "the key file %s does not exist; make it with `barge keygen`, or copy it "
                       "from another node",
                       path);
    if (fd < 0)
        return bg_fail_errno(err, "cannot open the key file %s", path);
    BG_TRY(check_access(fd, path, err));
    uint8_t text[MAX_FILE_SIZE + 1];
    size_t size = 0;
    for (ssize_t got; (got = read(fd, text + size, sizeof text - size)) != 0;) {
        if (got < 0 && errno != EINTR)
            return bg_fail_errno(err, "cannot read the key file %s", path);
        size += got > 0 ? (size_t)got : 0;
    }
    barge_status status = size > MAX_FILE_SIZE
                              ? bg_fail(err, BARGE_INVALID_INPUT, "it is too big to be one")
                              : bg_cluster_keys_parse(bg_bytes_at(text, size), keys, err);
    explicit_bzero(text, size);
    return status == BARGE_OK ? status : bg_explain(err, status, "the key file %s", path);
}
