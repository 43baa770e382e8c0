#include "cli/progress.h"

#include "base/checked.h"
#include "base/clock.h"
#include "client/admin.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CLEAR_LINE "\r\x1b[K"
#define BAR_WIDTH 30
#define SWEEP_WIDTH 3
#define REDRAW (100 * BG_MILLISECOND)

static void draw(cli_progress *progress, bg_time elapsed)
{
    char bar[BAR_WIDTH];
    memset(bar, ' ', sizeof bar);
    uint64_t total = progress->work.total;
    if (total) {
        double share = (double)bg_min(progress->work.done, total) / (double)total;
        memset(bar, '#', (size_t)(share * BAR_WIDTH));
        fprintf(stderr, CLEAR_LINE "%s [%.*s] %3d%%", progress->label, BAR_WIDTH, bar,
                (int)(share * 100));
    } else {
        memset(bar + elapsed / REDRAW % (BAR_WIDTH - SWEEP_WIDTH + 1), '#', SWEEP_WIDTH);
        fprintf(stderr, CLEAR_LINE "%s [%.*s] %d s", progress->label, BAR_WIDTH, bar,
                (int)(elapsed / BG_SECOND));
    }
}

/* The bar only sweeps for a daemon that is too old to say. It stays as it is once the transfer has
 * ended, and while the daemon does not answer. */
static void ask_daemon(cli_progress *progress)
{
    cli_transfer *watched = &progress->watched;
    bg_progress moved = {0};
    barge_error err;
    if (bg_ask_progress(watched->client, watched->ticket, watched->name, &moved, &err) ==
        BARGE_UNSUPPORTED)
        watched->client = NULL;
    if (!moved.total)
        return;
    progress->work.done = moved.done;
    progress->work.total = moved.total;
    if (!watched->ticket)
        strcpy(progress->label, "receiving");
}

static void *keep_drawing(void *argument)
{
    cli_progress *progress = argument;
    bg_time began = bg_now();
    for (;;) {
        draw(progress, bg_now() - began);
        struct timespec until = bg_timespec(bg_after(REDRAW));
        if (sem_clockwait(&progress->ended, CLOCK_MONOTONIC, &until) == 0)
            break;
        if (progress->watched.client)
            ask_daemon(progress);
    }
    draw(progress, bg_now() - began);
    return NULL;
}

void cli_progress_begin(cli_progress *progress, const char *label)
{
    cli_progress_watch(progress, label, (cli_transfer){0});
}

void cli_progress_watch(cli_progress *progress, const char *label, cli_transfer transfer)
{
    *progress = (cli_progress){.watched = transfer};
    snprintf(progress->label, sizeof progress->label, "%s", label);
    const char *terminal = getenv("TERM");
    if (!isatty(STDERR_FILENO) || (terminal && strcmp(terminal, "dumb") == 0))
        return;
    sem_init(&progress->ended, 0, 0);
    progress->is_shown = pthread_create(&progress->thread, NULL, keep_drawing, progress) == 0;
}

const char *cli_progress_eraser(const cli_progress *progress)
{
    return progress->is_shown ? CLEAR_LINE : "";
}

void cli_progress_end(cli_progress *progress)
{
    if (!progress->is_shown)
        return;
    sem_post(&progress->ended);
    pthread_join(progress->thread, NULL);
    progress->is_shown = false;
    fputs(CLEAR_LINE, stderr);
}
