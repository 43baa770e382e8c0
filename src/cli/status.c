/* status, top and drain. */
#include "cli/cli.h"
#include "cli/output.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/memory.h"

#include <inttypes.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

/* The daemon at one moment. It owns the reports. */
typedef struct sample {
    barge_report *stats, *peers;
    barge_report *shuffles; /* NULL if the daemon is too old to list them */
    bg_time at;
} sample;

static void sample_free(sample *taken)
{
    barge_report_free(taken->stats);
    barge_report_free(taken->peers);
    barge_report_free(taken->shuffles);
}

/* The caller frees `taken`, even on failure. */
static barge_status sample_take(barge_client *client, const cli_call *call, sample *taken,
                                barge_error *err)
{
    *taken = (sample){0};
    BG_TRY(cli_list_shuffles(client, call, &taken->shuffles, err));
    taken->at = bg_now();
    BG_TRY(barge_stats(client, &taken->stats, err));
    return barge_peers(client, &taken->peers, err);
}

static void print_use(const barge_report *stats, const char *label, const char *used,
                      const char *cap)
{
    if (bg_report_integer_at(stats, 0, cap) > 0)
        printf("%-9s %s of %s\n", label, bg_size_text(bg_report_integer_at(stats, 0, used)).text,
               bg_size_text(bg_report_integer_at(stats, 0, cap)).text);
    else
        printf("%-9s none\n", label);
}

static void print_line(const char *label, const char *text)
{
    char *readable = cli_readable(text);
    printf("%-9s %s", label, readable);
    free(readable);
}

/* Each clause has a line of its own, since `top` cuts long lines off. */
static void print_refusal(const barge_report *stats)
{
    const char *limit = bg_report_text_at(stats, 0, "no_space_limit");
    if (!*limit)
        return;
    printf("warning   %" PRId64 " refused for lack of space, the last for the limit ",
           bg_report_integer_at(stats, 0, "no_space_total"));
    cli_print_line(stdout, limit);
    BG_SCOPED(bg_free_at)
    char *message = cli_readable(bg_report_text_at(stats, 0, "no_space_message"));
    const char *clause = message;
    for (const char *end; (end = strstr(clause, "; ")); clause = end + 2)
        printf("%10s%.*s\n", "", (int)(end - clause), clause);
    printf("%10s%s\n", "", clause);
}

static void print_daemon(const barge_report *stats)
{
#define STAT(key) bg_report_integer_at(stats, 0, key)
    int64_t uptime = STAT("uptime_seconds");
    print_line("daemon", bg_report_text_at(stats, 0, "name"));
    printf(", %s, version %s, pid %" PRId64 ", up %" PRId64 ":%02d:%02d\n",
           bg_report_text_at(stats, 0, "state"), bg_report_text_at(stats, 0, "version"),
           STAT("pid"), uptime / 3600, (int)(uptime / 60 % 60), (int)(uptime % 60));
    print_line("socket", bg_report_text_at(stats, 0, "socket"));
    printf(", %" PRId64 " connected\n", STAT("clients"));
    print_line("listen", bg_report_text_at(stats, 0, "listen"));
    printf(", tables %s\n", STAT("encrypt") ? "encrypted" : "not encrypted");
    print_use(stats, "host", "host_bytes_used", "host_bytes_cap");
    print_use(stats, "gpu", "gpu_bytes_used", "gpu_bytes_cap");
    print_use(stats, "spill", "spilled_bytes", "spill_bytes_cap");
    if (STAT("channels_cap")) {
        print_use(stats, "staging", "staging_bytes", "staging_bytes_cap");
        printf("pinned    %s for RDMA\n", bg_size_text(STAT("pinned_bytes")).text);
        printf("threads   %" PRId64 ", with %" PRId64 " of %" PRId64 " channels\n", STAT("threads"),
               STAT("channels"), STAT("channels_cap"));
    }
    printf("tables    %" PRId64 " held, %" PRId64 " leased, %" PRId64 " on their way, %" PRId64
           " failed\n",
           STAT("tables"), STAT("leases"), STAT("sends_pending"), STAT("tables_failed_total"));
    printf("sent      %" PRId64 " (%s)\n", STAT("tables_sent_total"),
           bg_size_text(STAT("bytes_sent_total")).text);
    printf("received  %" PRId64 " (%s)\n", STAT("tables_received_total"),
           bg_size_text(STAT("bytes_received_total")).text);
#undef STAT
    print_refusal(stats);
}

/* Adds a cell with a peer's total, and with its rate since `before` unless that is NULL. */
static void put_traffic(cli_grid *grid, const sample *now, const sample *before, size_t row,
                        const char *key)
{
    int64_t total = bg_report_integer_at(now->peers, row, key), moved = 0;
    if (!before) {
        cli_cell(grid, "%s", bg_size_text(total).text);
        return;
    }
    for (size_t i = 0; before->peers && i < barge_report_num_rows(before->peers); i++)
        if (strcmp(bg_report_text_at(before->peers, i, "name"),
                   bg_report_text_at(now->peers, row, "name")) == 0)
            moved = total - bg_report_integer_at(before->peers, i, key);
    double rate = moved > 0 ? (double)moved * BG_SECOND / (double)(now->at - before->at) : 0;
    cli_cell(grid, "%s (%s/s)", bg_size_text(total).text, bg_size_text((uint64_t)rate).text);
}

static void print_peers(const sample *now, const sample *before)
{
    if (barge_report_num_rows(now->peers) == 0)
        return;
    cli_grid grid = {.headings = "PEER ADDRESS STATE PATH >SENT >RECEIVED >WAITING PROBLEM"};
    for (size_t row = 0; row < barge_report_num_rows(now->peers); row++) {
        cli_cell(&grid, "%s", bg_report_text_at(now->peers, row, "name"));
        cli_cell(&grid, "%s", bg_report_text_at(now->peers, row, "address"));
        cli_cell(&grid, "%s", bg_report_integer_at(now->peers, row, "up") ? "up" : "down");
        cli_cell(&grid, "%s", bg_report_text_at(now->peers, row, "path"));
        put_traffic(&grid, now, before, row, "bytes_sent_total");
        put_traffic(&grid, now, before, row, "bytes_received_total");
        cli_cell(&grid, "%" PRId64, bg_report_integer_at(now->peers, row, "waiting"));
        cli_cell(&grid, "%s", bg_report_text_at(now->peers, row, "problem"));
    }
    putchar('\n');
    cli_grid_print(&grid);
}

static void print_sample(const sample *now, const sample *before, size_t most_shuffles)
{
    print_daemon(now->stats);
    print_peers(now, before);
    if (!cli_count_shuffles(now->shuffles))
        return;
    putchar('\n');
    cli_print_shuffles(now->shuffles, most_shuffles);
}

static void print_json(const sample *now)
{
    cli_json_open(now->stats, 0, "peer_list");
    cli_json_rows(now->peers);
    printf(",\"shuffle_list\":");
    cli_json_shuffles(now->shuffles);
    puts("}");
}

static barge_status run_status(barge_client *client, const cli_call *call, barge_error *err)
{
    BG_SCOPED(sample_free) sample now = {0};
    BG_TRY(sample_take(client, call, &now, err));
    if (call->json)
        print_json(&now);
    else
        print_sample(&now, NULL, SIZE_MAX);
    return BARGE_OK;
}

const cli_command cli_status = {.name = "status",
                                .options = "json timeout",
                                .summary = "Report on the daemon, its peers and the shuffles.",
                                .run = run_status,
                                .timeout = CLI_SHORT_TIMEOUT};

/* The first switches to the alternate screen, hides the cursor and stops long lines from wrapping.
 * The second undoes all three. */
#define ENTER_SCREEN "\033[?1049h\033[?25l\033[?7l"
#define LEAVE_SCREEN "\033[?7h\033[?25h\033[?1049l"
#define CLEAR_SCREEN "\033[H\033[J"
#define LINES_BESIDE_ROWS 16
#define LINES_OF_A_REFUSAL 5
#define LINES_BESIDE_SHUFFLES 4

static struct termios usual_terminal;

static void leave_screen(void)
{
    tcsetattr(STDIN_FILENO, TCSANOW, &usual_terminal);
    ssize_t ignored = write(STDOUT_FILENO, LEAVE_SCREEN, sizeof LEAVE_SCREEN - 1);
    (void)ignored;
}

static void leave_screen_and_die(int number)
{
    leave_screen();
    signal(number, SIG_DFL);
    raise(number);
}

static bool enter_screen(void)
{
    if (!isatty(STDOUT_FILENO) || tcgetattr(STDIN_FILENO, &usual_terminal) != 0)
        return false;
    struct termios raw = usual_terminal;
    raw.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    raw.c_cc[VSUSP] = raw.c_cc[VQUIT] = _POSIX_VDISABLE;
    struct sigaction action = {.sa_handler = leave_screen_and_die};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    tcsetattr(STDIN_FILENO, TCSANOW, &raw);
    setvbuf(stdout, NULL, _IOFBF, BUFSIZ); /* a frame written at once does not flicker */
    fputs(ENTER_SCREEN, stdout);
    return true;
}

/* Returns false if the user quits. */
static bool wait_for_next_frame(double seconds, bool on_screen)
{
    struct pollfd keys = {.fd = on_screen ? STDIN_FILENO : -1, .events = POLLIN};
    char key;
    if (poll(&keys, 1, (int)(fmin(fmax(seconds, 0.01), 86400) * 1000)) <= 0)
        return true;
    return read(STDIN_FILENO, &key, 1) == 1 && key != 'q' && key != 'Q';
}

static barge_status print_frame(barge_client *client, const sample *now, const sample *before,
                                bool on_screen, barge_error *err)
{
    BG_SCOPED(cli_report_free_at) barge_report *list = NULL;
    BG_TRY(barge_list(client, NULL, &list, err));
    struct winsize window = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
    size_t lines = window.ws_row ? window.ws_row : 40;
    size_t taken = LINES_BESIDE_ROWS + barge_report_num_rows(now->peers);
    taken += *bg_report_text_at(now->stats, 0, "no_space_limit") ? LINES_OF_A_REFUSAL : 0;
    size_t shuffles = cli_count_shuffles(now->shuffles);
    taken += shuffles ? LINES_BESIDE_SHUFFLES : 0;
    size_t left = lines > taken ? lines - taken : 0;
    /* Shuffles get half of the lines, and those that the tables do not need. */
    shuffles = bg_min(shuffles, bg_max(left - bg_min(left / 2, barge_report_num_rows(list)), 1));
    fputs(on_screen ? CLEAR_SCREEN : before->stats ? "\n" : "", stdout);
    print_sample(now, before, shuffles);
    putchar('\n');
    cli_print_tables(list, left - bg_min(left, shuffles));
    return BARGE_OK;
}

static barge_status print_frames(barge_client *client, const cli_call *call, bool on_screen,
                                 barge_error *err)
{
    BG_SCOPED(sample_free) sample now = {0};
    uint64_t frames = 0;
    do {
        BG_SCOPED(sample_free) sample before = now;
        BG_TRY(sample_take(client, call, &now, err));
        if (call->json)
            print_json(&now);
        else
            BG_TRY(print_frame(client, &now, &before, on_screen, err));
        BG_TRY(cli_flush(err));
    } while (++frames != call->count && wait_for_next_frame(call->interval, on_screen));
    return BARGE_OK;
}

static barge_status run_top(barge_client *client, const cli_call *call, barge_error *err)
{
    bool on_screen = !call->json && !call->count && enter_screen();
    barge_status status = print_frames(client, call, on_screen, err);
    if (on_screen) {
        fflush(stdout);
        leave_screen();
    }
    return status;
}

const cli_command cli_top = {.name = "top",
                             .options = "count interval json timeout",
                             .summary = "Watch memory, traffic, shuffles and tables; q quits.",
                             .run = run_top,
                             .timeout = CLI_SHORT_TIMEOUT};

static barge_status run_drain(barge_client *client, const cli_call *call, barge_error *err)
{
    BG_TRY(call->resume ? barge_resume(client, err) : barge_drain(client, call->timeout, err));
    if (call->json)
        printf("{\"drained\":%s}\n", call->resume ? "false" : "true");
    else
        puts(call->resume ? "accepting tables again"
                          : "drained; `barge drain --resume` accepts tables again");
    return BARGE_OK;
}

const cli_command cli_drain = {
    .name = "drain",
    .options = "resume json timeout",
    .summary = "Refuse new tables, wait for those under way, hand shuffles over.",
    .run = run_drain,
    .timeout = BARGE_DEFAULT_TIMEOUT};
