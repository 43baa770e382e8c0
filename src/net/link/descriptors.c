#include "net/link/descriptors.h"

#include <dirent.h>
#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

bool bg_has_spare_descriptors(uint64_t count)
{
    struct rlimit limit;
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return errno != EMFILE && errno != ENFILE;
    while (readdir(folder))
        count++;
    closedir(folder);
    return getrlimit(RLIMIT_NOFILE, &limit) != 0 || count <= limit.rlim_cur;
}

/* Looks for a listening socket, which has the state 0A, in a table such as /proc/net/tcp. */
static bool find_listener(const char *table, uint16_t port, unsigned *user, unsigned long *inode)
{
    FILE *file = fopen(table, "re");
    if (!file)
        return false;
    bool is_found = false;
    unsigned local_port;
    for (char line[512]; !is_found && fgets(line, sizeof line, file);)
        is_found = sscanf(line, "%*s %*[^:]:%x %*s 0A %*s %*s %*s %u %*s %lu", &local_port, user,
                          inode) == 3 &&
                   local_port == port;
    fclose(file);
    return is_found;
}

/* 0 if no process that this user may inspect has the socket. */
static long find_process(unsigned long inode)
{
    char wanted[32], target[32];
    ssize_t size = snprintf(wanted, sizeof wanted, "socket:[%lu]", inode);
    glob_t links = {0};
    glob("/proc/[0-9]*/fd/*", GLOB_NOSORT, NULL, &links);
    long process = 0;
    for (size_t i = 0; i < links.gl_pathc && !process; i++)
        if (readlink(links.gl_pathv[i], target, sizeof target) == size &&
            memcmp(target, wanted, (size_t)size) == 0)
            process = strtol(links.gl_pathv[i] + strlen("/proc/"), NULL, 10);
    globfree(&links);
    return process;
}

barge_status bg_fail_port_in_use(uint16_t port, barge_error *err)
{
    unsigned user;
    unsigned long inode;
    if (!find_listener("/proc/net/tcp", port, &user, &inode) &&
        !find_listener("/proc/net/tcp6", port, &user, &inode))
        return bg_fail(err, BARGE_SYSTEM_ERROR, "it is in use");
    long process = find_process(inode);
    char owner[40] = "";
    if (process)
        snprintf(owner, sizeof owner, "process %ld of ", process);
    return bg_fail(err, BARGE_SYSTEM_ERROR, "it is in use by %suser %u", owner, user);
}
