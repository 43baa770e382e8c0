/* What the benchmarks share. Each case is timed beside its baseline, and printed on one line:
 *
 *   CASE    FIGURE    BASELINE'S NAME AND FIGURE    ratio R    target >= T    met
 *
 * A missed target is printed as MISSED, and only a wrong result fails the program. One thread. */
#ifndef TESTS_BENCH_BENCH_H
#define TESTS_BENCH_BENCH_H

#include <barge/status.h>

/* Each argument of the program is a word, and a case is wanted if its name holds any of them. With
 * no arguments every case is. */
void bench_init(int argc, char **argv);
bool bench_wanted(const char *name);

typedef struct bench_task {
    void (*run)(void *arg); /* timed */
    void *arg;
    void (*after)(void *arg); /* after each run, and not timed; may be NULL */
} bench_task;

/* In seconds. */
typedef struct bench_times {
    double subject, baseline;
} bench_times;

/* The median of each. They take turns for `rounds` rounds, after one that warms them up, so that a
 * disturbance falls on both. */
bench_times bench_compare(bench_task subject, bench_task baseline, int rounds);
/* The same in this thread's processor time. On a busy machine, a run about as long as the
 * scheduler's slice loses the processor in every round, and a slightly shorter one in few. */
bench_times bench_compare_work(bench_task subject, bench_task baseline, int rounds);

/* As bench_compare, but both times are of the round with the median ratio. `rounds` is odd. */
bench_times bench_compare_ratio(bench_task subject, bench_task baseline, int rounds);

/* Seconds on the monotonic clock. */
double bench_seconds(void);
/* Sorts `samples`. A `fraction` of 0.5 gives the median. */
double bench_quantile(double *samples, size_t count, double fraction);

/* A `target` of 0 means that the case has none. */

/* Both figures in GB/s. The case must reach `target` times the baseline's speed. */
void bench_report_speed(const char *name, const char *baseline, uint64_t bytes, bench_times times,
                        double target);
/* Both figures as times. The case must stay within `target` times the baseline's time. */
void bench_report_time(const char *name, const char *baseline, bench_times times, double target);
/* Any other pair of figures, in `unit`. The ratio is the first over the second. */
typedef enum bench_bound { BENCH_AT_LEAST, BENCH_AT_MOST } bench_bound;
void bench_report(const char *name, double figure, const char *baseline, double baseline_figure,
                  const char *unit, bench_bound bound, double target);
void bench_skip(const char *name, const char *reason);

/* The same seed gives the same bytes. */
void bench_fill_random(void *bytes, size_t size, uint64_t seed);

/* Two ends of a TCP connection on loopback, with no delay. The caller closes them. */
void bench_connect_over_tcp(int ends[2]);

/* These end the program with status 1. `call` passes `&err`, which BENCH_OK declares. */
__attribute__((noreturn)) void bench_fail(const char *what, const char *why);
#define BENCH_CHECK(holds) ((holds) ? (void)0 : bench_fail(#holds, "wrong result"))
#define BENCH_OK(call) \
    do { \
        barge_error err = {0}; \
        if ((call) != BARGE_OK) \
            bench_fail(#call, err.message); \
    } while (0)

#endif
