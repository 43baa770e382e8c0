/* A progress bar on standard error, if that is a terminal. A thread of its own draws it, so that it
 * moves while the command waits. barge.files draws the same. */
#ifndef BG_CLI_PROGRESS_H
#define BG_CLI_PROGRESS_H

#include "file/file.h"

#include <pthread.h>

typedef struct cli_progress {
    /* The work may fill this in. Until it has a total, the bar sweeps and shows the seconds. */
    bg_file_progress bytes;
    const char *label;
    bool is_shown, has_ended;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t ended;
} cli_progress;

/* `progress` and `label` stay in place, and nothing else is printed, until cli_progress_end. */
void cli_progress_begin(cli_progress *progress, const char *label);
/* Clears the line. */
void cli_progress_end(cli_progress *progress);

#endif
