#include "tests/bench/bench.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/memory.h"
#include "tests/support/check.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static char **words;
static int num_words;

void bench_init(int argc, char **argv)
{
    words = argv + 1;
    num_words = argc - 1;
}

bool bench_wanted(const char *name)
{
    for (int i = 0; i < num_words; i++)
        if (strstr(name, words[i]))
            return true;
    return num_words == 0;
}

double bench_seconds(void)
{
    return (double)bg_now() / BG_SECOND;
}

static int by_value(const void *a, const void *b)
{
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

double bench_quantile(double *samples, size_t count, double fraction)
{
    qsort(samples, count, sizeof *samples, by_value);
    return samples[bg_min((uint64_t)(fraction * (double)count), count - 1)];
}

static double thread_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static double time_once(bench_task task, double (*seconds)(void))
{
    double start = seconds();
    task.run(task.arg);
    double elapsed = seconds() - start;
    if (task.after)
        task.after(task.arg);
    return elapsed;
}

static bench_times compare(bench_task subject, bench_task baseline, int rounds,
                           double (*seconds)(void))
{
    double *ours = bg_alloc(rounds + 1, sizeof *ours);
    double *theirs = bg_alloc(rounds + 1, sizeof *theirs);
    for (int round = 0; round <= rounds; round++) {
        theirs[round] = time_once(baseline, seconds);
        ours[round] = time_once(subject, seconds);
    }
    bench_times times = {bench_quantile(ours + 1, rounds, 0.5),
                         bench_quantile(theirs + 1, rounds, 0.5)};
    free(ours);
    free(theirs);
    return times;
}

bench_times bench_compare(bench_task subject, bench_task baseline, int rounds)
{
    return compare(subject, baseline, rounds, bench_seconds);
}

static int by_ratio(const void *a, const void *b)
{
    const bench_times *left = a, *right = b;
    return by_value(&(double){left->subject / left->baseline},
                    &(double){right->subject / right->baseline});
}

bench_times bench_compare_ratio(bench_task subject, bench_task baseline, int rounds)
{
    BG_SCOPED(bg_free_at) bench_times *all = bg_alloc(rounds + 1, sizeof *all);
    for (int round = 0; round <= rounds; round++) {
        all[round].baseline = time_once(baseline, bench_seconds);
        all[round].subject = time_once(subject, bench_seconds);
    }
    qsort(all + 1, rounds, sizeof *all, by_ratio);
    return all[1 + rounds / 2];
}

bench_times bench_compare_work(bench_task subject, bench_task baseline, int rounds)
{
    return compare(subject, baseline, rounds, thread_seconds);
}

void bench_report(const char *name, double figure, const char *baseline, double baseline_figure,
                  const char *unit, bench_bound bound, double target)
{
    double ratio = figure / baseline_figure;
    bool at_least = bound == BENCH_AT_LEAST;
    bool met = at_least ? ratio >= target : ratio <= target;
    printf("%-56s %9.2f %-5s %-20s %9.2f %-5s ratio %6.2f", name, figure, unit, baseline,
           baseline_figure, unit, ratio);
    if (target > 0)
        printf("  target %s %.2f  %s", at_least ? ">=" : "<=", target, met ? "met" : "MISSED");
    putchar('\n');
    fflush(stdout);
}

void bench_report_speed(const char *name, const char *baseline, uint64_t bytes, bench_times times,
                        double target)
{
    double gigabytes = (double)bytes / 1e9;
    bench_report(name, gigabytes / times.subject, baseline, gigabytes / times.baseline, "GB/s",
                 BENCH_AT_LEAST, target);
}

void bench_report_time(const char *name, const char *baseline, bench_times times, double target)
{
    bool slow = times.subject >= 0.01 || times.baseline >= 0.01;
    double scale = slow ? 1e3 : 1e6;
    bench_report(name, times.subject * scale, baseline, times.baseline * scale, slow ? "ms" : "us",
                 BENCH_AT_MOST, target);
}

void bench_skip(const char *name, const char *reason)
{
    printf("%-56s skipped: %s\n", name, reason);
    fflush(stdout);
}

void bench_fill_random(void *bytes, size_t size, uint64_t seed)
{
    size_t at = 0;
    for (; at + sizeof seed <= size; at += sizeof seed) {
        uint64_t word = test_random(&seed);
        memcpy((char *)bytes + at, &word, sizeof word);
    }
    for (; at < size; at++)
        ((uint8_t *)bytes)[at] = (uint8_t)test_random(&seed);
}

void bench_fail(const char *what, const char *why)
{
    fprintf(stderr, "FAILED %s: %s\n", what, why);
    exit(1);
}

void bench_connect_over_tcp(int ends[2])
{
    struct sockaddr_in address = {AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    ends[0] = socket(AF_INET, SOCK_STREAM, 0);
    BENCH_CHECK(bind(listener, (struct sockaddr *)&address, size) == 0 &&
                listen(listener, 1) == 0 &&
                getsockname(listener, (struct sockaddr *)&address, &size) == 0 &&
                connect(ends[0], (struct sockaddr *)&address, size) == 0);
    ends[1] = accept(listener, NULL, NULL);
    for (int i = 0; i < 2; i++)
        BENCH_CHECK(setsockopt(ends[i], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0);
    close(listener);
}
