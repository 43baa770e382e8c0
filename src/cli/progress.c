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
    struct timespec until;
    do {
        draw(progress, bg_now() - began);
        until = bg_timespec(bg_after(REDRAW));
    } while (sem_clockwait(&progress->ended, CLOCK_MONOTONIC, &until) != 0);
    draw(progress, bg_now() - began);
    return NULL;
}

void cli_progress_begin(cli_progress *progress, const char *label)
{
    *progress = (cli_progress){0};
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
