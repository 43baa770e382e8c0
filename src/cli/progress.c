#include "cli/progress.h"

#include "base/checked.h"
#include "base/clock.h"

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
        fprintf(stderr, CLEAR_LINE "%s [%.*s] %3.0f%%", progress->label, BAR_WIDTH, bar,
                share * 100);
    } else {
        memset(bar + elapsed / REDRAW % (BAR_WIDTH - SWEEP_WIDTH + 1), '#', SWEEP_WIDTH);
        fprintf(stderr, CLEAR_LINE "%s [%.*s] %d s", progress->label, BAR_WIDTH, bar,
                (int)(elapsed / BG_SECOND));
    }
}

static void *keep_drawing(void *argument)
{
    cli_progress *progress = argument;
    bg_time began = bg_now();
    pthread_mutex_lock(&progress->lock);
    while (progress->state == CLI_BAR_MOVING) {
        draw(progress, bg_now() - began);
        struct timespec until = bg_timespec(bg_after(REDRAW));
        pthread_cond_clockwait(&progress->ended, &progress->lock, CLOCK_MONOTONIC, &until);
    }
    pthread_mutex_unlock(&progress->lock);
    draw(progress, bg_now() - began);
    return NULL;
}

void cli_progress_begin(cli_progress *progress, const char *label)
{
    *progress =
        (cli_progress){.lock = PTHREAD_MUTEX_INITIALIZER, .ended = PTHREAD_COND_INITIALIZER};
    snprintf(progress->label, sizeof progress->label, "%s", label);
    const char *terminal = getenv("TERM");
    if (!isatty(STDERR_FILENO) || (terminal && strcmp(terminal, "dumb") == 0))
        return;
    progress->state = CLI_BAR_MOVING;
    if (pthread_create(&progress->thread, NULL, keep_drawing, progress) != 0)
        progress->state = CLI_BAR_HIDDEN;
}

const char *cli_progress_eraser(const cli_progress *progress)
{
    return progress->state == CLI_BAR_HIDDEN ? "" : CLEAR_LINE;
}

void cli_progress_end(cli_progress *progress)
{
    if (progress->state == CLI_BAR_HIDDEN)
        return;
    pthread_mutex_lock(&progress->lock);
    progress->state = CLI_BAR_ENDING;
    pthread_cond_signal(&progress->ended);
    pthread_mutex_unlock(&progress->lock);
    pthread_join(progress->thread, NULL);
    progress->state = CLI_BAR_HIDDEN;
    fputs(CLEAR_LINE, stderr);
}
