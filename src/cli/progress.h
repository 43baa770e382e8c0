/* A progress bar on standard error, if that is a terminal. A thread of its own draws it, so that it
 * moves while the command waits. One thread at a time makes these calls. */
#ifndef BG_CLI_PROGRESS_H
#define BG_CLI_PROGRESS_H

#include "file/file.h"

#include <barge/barge.h>
#include <pthread.h>
#include <semaphore.h>

/* A transfer that only the daemon can see: a ticket's, or else the next one to the name. */
typedef struct cli_transfer {
    barge_client *client;
    const barge_ticket *ticket;
    const char *name;
} cli_transfer;

typedef struct cli_progress {
    /* The work may fill this in. Until it has a total, the bar sweeps and shows the seconds. */
    bg_file_progress work;
    cli_transfer watched; /* has no client if the work fills it in */
    char label[32];
    bool is_shown;
    pthread_t thread;
    sem_t ended;
} cli_progress;

/* `progress` stays in place until cli_progress_end. */
void cli_progress_begin(cli_progress *progress, const char *label);
/* The same, but the bar asks the daemon how far the transfer is. It borrows all of that. */
void cli_progress_watch(cli_progress *progress, const char *label, cli_transfer transfer);
/* What a line on standard error must start with, so that it does not follow the bar's text. */
const char *cli_progress_eraser(const cli_progress *progress);
/* Clears the line. It does nothing to a bar that has ended, or that is all zeros. */
void cli_progress_end(cli_progress *progress);

#endif
