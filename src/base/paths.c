#include "base/paths.h"

#include "base/memory.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <sys/stat.h>
#include <unistd.h>

char *bg_user_socket(void)
{
    const char *runtime = getenv("XDG_RUNTIME_DIR");
    if (runtime && runtime[0] == '/')
        return bg_format("%s/barge/barged.sock", runtime);
    return bg_format("/tmp/barge-%u/barged.sock", (unsigned)geteuid());
}

static barge_status make_with_parents(const char *folder, barge_error *err)
{
    BG_SCOPED(bg_free_at) char *path = bg_duplicate_text(folder);
    for (char *end = path + (*path != '\0');; end++) {
        char at_end = *end;
        if (at_end != '/' && at_end != '\0')
            continue;
        *end = '\0';
        if (access(path, F_OK) != 0 && mkdir(path, 0700) != 0 && errno != EEXIST)
            return bg_fail_errno(err, "cannot create the folder %s", path);
        *end = at_end;
        if (at_end == '\0')
            return BARGE_OK;
    }
}

barge_status bg_make_folder(const char *path, barge_error *err)
{
    BG_TRY(make_with_parents(path, err));
    struct stat facts;
    if (stat(path, &facts) != 0)
        return bg_fail_errno(err, "cannot use the folder %s", path);
    if (!S_ISDIR(facts.st_mode))
        return bg_fail(err, BARGE_INVALID_INPUT, "%s is not a folder", path);
    if (facts.st_uid != geteuid() && facts.st_uid != 0)
        return bg_fail(err, BARGE_INVALID_INPUT, "the folder %s belongs to another user (uid %u)",
                       path, (unsigned)facts.st_uid);
    return BARGE_OK;
}

barge_status bg_make_folder_of(const char *file, barge_error *err)
{
    BG_SCOPED(bg_free_at) char *scratch = bg_duplicate_text(file);
    return bg_make_folder(dirname(scratch), err);
}

char *bg_read_small_file(int folder, const char *path, char *text, size_t size)
{
    BG_SCOPED(bg_close_at)
    int fd = openat(folder, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    ssize_t got = fd < 0 ? 0 : read(fd, text, size);
    text[got > 0 && (size_t)got < size ? got : 0] = '\0';
    return text;
}

void bg_close_at(const int *fd)
{
    if (*fd >= 0)
        close(*fd);
}
