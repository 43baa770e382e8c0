/* Preloaded into barged, it strikes each sync of a file while the file that DISK_FAULT names
 * exists. That file's word says how:
 *
 *   fail   the sync fails with EIO
 *   hold   the sync waits until the word changes
 *   kill   the process dies of SIGKILL, with all written and nothing yet confirmed
 *
 * Each strike appends a line to DISK_FAULT.struck. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

static char read_word(const char *path)
{
    char first = 0;
    int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return 0;
    if (read(fd, &first, 1) != 1)
        first = 0;
    close(fd);
    return first;
}

static void note_strike(const char *path, char word)
{
    char log[4096];
    snprintf(log, sizeof log, "%s.struck", path);
    int fd = open(log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (fd < 0)
        return;
    dprintf(fd, "%c\n", word);
    close(fd);
}

static int sync_or_strike(const char *call, int fd)
{
    const char *path = getenv("DISK_FAULT");
    char word = read_word(path);
    if (word)
        note_strike(path, word);
    for (; word == 'h'; word = read_word(path))
        usleep(1000);
    if (word == 'k')
        kill(getpid(), SIGKILL);
    if (word == 'f') {
        errno = EIO;
        return -1;
    }
    return ((int (*)(int))dlsym(RTLD_NEXT, call))(fd);
}

EXPORTED int fsync(int fd)
{
    return sync_or_strike("fsync", fd);
}

EXPORTED int fdatasync(int fildes)
{
    return sync_or_strike("fdatasync", fildes);
}
