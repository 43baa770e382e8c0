/* Running another program to learn something from it. */
#include "cli/cli.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

static bool spawn(const char *const *arguments, int output_fd, pid_t *child)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output_fd, STDERR_FILENO);
    int failure =
        posix_spawnp(child, arguments[0], &actions, NULL, (char *const *)arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    return failure == 0;
}

int cli_run_child(const char *const *arguments, bg_writer *output)
{
    int ends[2], status = -1;
    if (pipe2(ends, O_CLOEXEC) == 0) {
        pid_t child;
        bool started = spawn(arguments, ends[1], &child);
        close(ends[1]);
        char block[4096];
        for (ssize_t size; (size = read(ends[0], block, sizeof block)) > 0;)
            bg_put_raw(output, block, (size_t)size);
        close(ends[0]);
        if (started)
            waitpid(child, &status, 0);
    }
    bg_put_u8(output, '\0');
    return status;
}
