#include "net/link/descriptors.h"

#include <dirent.h>
#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/* The columns of /proc/net/tcp. */
enum { LOCAL_ADDRESS = 1, STATE = 3, USER = 7, INODE = 9, NUM_COLUMNS };
#define LISTENING "0A"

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

typedef struct listening_socket {
    unsigned long user, inode;
} listening_socket;

static bool read_row(char *line, uint16_t port, listening_socket *found)
{
    char *columns[NUM_COLUMNS], *rest;
    for (size_t i = 0; i < NUM_COLUMNS; i++)
        if (!(columns[i] = strtok_r(i ? NULL : line, " ", &rest)))
            return false;
    const char *colon = strchr(columns[LOCAL_ADDRESS], ':');
    *found =
        (listening_socket){strtoul(columns[USER], NULL, 10), strtoul(columns[INODE], NULL, 10)};
    return colon && strtoul(colon + 1, NULL, 16) == port && !strcmp(columns[STATE], LISTENING);
}

static bool find_listener(const char *table, uint16_t port, listening_socket *found)
{
    FILE *file = fopen(table, "re");
    if (!file)
        return false;
    bool is_found = false;
    for (char line[512]; !is_found && fgets(line, sizeof line, file);)
        is_found = read_row(line, port, found);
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
    listening_socket holder;
    if (!find_listener("/proc/net/tcp", port, &holder) &&
        !find_listener("/proc/net/tcp6", port, &holder))
        return bg_fail(err, BARGE_SYSTEM_ERROR, "it is in use");
    long process = find_process(holder.inode);
    char owner[40] = "";
    if (process)
        snprintf(owner, sizeof owner, "process %ld of ", process);
    return bg_fail(err, BARGE_SYSTEM_ERROR, "it is in use by %suser %lu", owner, holder.user);
}
