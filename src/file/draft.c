#include "file/draft.h"

#include "base/memory.h"
#include "base/text.h"
#include "file/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

static barge_status cannot_write(const bg_draft *draft, barge_error *err)
{
    return bg_fail_errno(err, "cannot write %s", bg_quote(draft->path).text);
}

static bool choose_temporary(char name[64])
{
    uint64_t random;
    return getrandom(&random, sizeof random, 0) == sizeof random &&
           snprintf(name, 64, BG_FILE_TEMPORARY_PREFIX "%016" PRIx64, random) > 0;
}

barge_status bg_draft_open(bg_draft *draft, const char *path, uint32_t mode, barge_error *err)
{
    *draft = (bg_draft){.path = path, .folder = -1, .fd = -1};
    struct stat existing;
    if (stat(path, &existing) == 0 && !S_ISREG(existing.st_mode))
        return bg_fail(err, BARGE_INVALID_INPUT, "cannot write %s: it is not a regular file",
                       bg_quote(path).text);
    draft->target = realpath(path, NULL);
    if (!draft->target)
        draft->target = bg_duplicate_text(path);
    char *copy = bg_duplicate_text(draft->target);
    draft->folder = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    free(copy);
    if (draft->folder < 0)
        return cannot_write(draft, err);
    /* A file without a name leaves no trace if the process is killed, but not every file system
     * has such files, and only /proc can give one a name. */
    if (access("/proc/self/fd", X_OK) == 0)
        draft->fd = openat(draft->folder, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    char name[sizeof draft->temporary];
    if (draft->fd < 0 && choose_temporary(name)) {
        draft->fd = openat(draft->folder, name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
        if (draft->fd >= 0)
            memcpy(draft->temporary, name, sizeof name);
    }
    return draft->fd < 0 ? cannot_write(draft, err) : BARGE_OK;
}

/* Gives a nameless file the name of its target. linkat cannot replace a file, so if the target
 * exists the file gets a temporary name, and is renamed later. */
static bool give_name(bg_draft *draft)
{
    char source[32], name[sizeof draft->temporary];
    snprintf(source, sizeof source, "/proc/self/fd/%d", draft->fd);
    if (linkat(AT_FDCWD, source, AT_FDCWD, draft->target, AT_SYMLINK_FOLLOW) == 0)
        return true;
    if (errno != EEXIST || !choose_temporary(name) ||
        linkat(AT_FDCWD, source, draft->folder, name, AT_SYMLINK_FOLLOW) != 0)
        return false;
    memcpy(draft->temporary, name, sizeof name);
    return true;
}

barge_status bg_draft_publish(bg_draft *draft, bool durable, barge_error *err)
{
    if ((durable && fsync(draft->fd) != 0) || (!draft->temporary[0] && !give_name(draft)))
        return cannot_write(draft, err);
    /* A network file system may report a failed write only here. */
    int closed = close(draft->fd);
    draft->fd = -1;
    if (closed != 0 || (draft->temporary[0] &&
                        renameat(draft->folder, draft->temporary, AT_FDCWD, draft->target) != 0))
        return cannot_write(draft, err);
    draft->temporary[0] = '\0';
    /* EINVAL means that this file system cannot sync a folder. */
    if (durable && fsync(draft->folder) != 0 && errno != EINVAL)
        return cannot_write(draft, err);
    return BARGE_OK;
}

void bg_draft_close(bg_draft *draft)
{
    if (draft->fd >= 0)
        close(draft->fd);
    if (draft->temporary[0])
        unlinkat(draft->folder, draft->temporary, 0);
    if (draft->folder >= 0)
        close(draft->folder);
    free(draft->target);
}
