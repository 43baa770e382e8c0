/* bench: times real deliveries to a peer. */
#include "cli/cli.h"
#include "cli/output.h"
#include "cli/trial.h"

#include "base/checked.h"
#include "base/clock.h"
#include "base/memory.h"
#include "interop/data.h"

#include <inttypes.h>

#define TABLE_NAME "barge-bench"
#define DEFAULT_SIZE (256 * BG_MIB)
#define DEFAULT_ROUNDS 5
#define MAX_ROUNDS 1000000
#define SMALL_ROUNDS 100

typedef struct timing {
    double pack_seconds, total_seconds; /* medians */
    char path[64];
} timing;

static barge_status deliver(barge_client *client, const cli_call *call, barge_data *data,
                            timing *took, barge_error *err)
{
    barge_send_options options = BARGE_SEND_OPTIONS;
    options.timeout = call->timeout;
    options.to = call->operand;
    options.keep = 1;
    barge_ticket *ticket;
    bg_time start = bg_now();
    BG_TRY(barge_send(client, data, TABLE_NAME, &options, &ticket, err));
    took->pack_seconds = (double)(bg_now() - start) / BG_SECOND;
    barge_status status = barge_ticket_wait(ticket, call->timeout + CLI_GRACE_SECONDS, err);
    took->total_seconds = (double)(bg_now() - start) / BG_SECOND;
    snprintf(took->path, sizeof took->path, "%s", barge_ticket_path(ticket));
    barge_ticket_free(ticket);
    return status;
}

static int by_total(const void *a, const void *b)
{
    double first = ((const timing *)a)->total_seconds, second = ((const timing *)b)->total_seconds;
    return (first > second) - (first < second);
}

/* Gives the median round. The peer holds one table while the next arrives, so the first two rounds
 * both allocate fresh memory, which is slow. They are not timed. */
static barge_status measure(barge_client *client, const cli_call *call, uint64_t size,
                            barge_device device, uint64_t rounds, timing *median, barge_error *err)
{
    const uint64_t untimed = 2;
    BG_SCOPED(bg_data_free_at) barge_data *data = NULL;
    BG_TRY(cli_make_data(size, device, &data, err));
    BG_SCOPED(bg_free_at) timing *timings = bg_alloc(untimed + rounds, sizeof *timings);
    for (uint64_t round = 0; round < untimed + rounds; round++)
        BG_TRY(deliver(client, call, data, &timings[round], err));
    qsort(timings + untimed, rounds, sizeof *timings, by_total);
    *median = timings[untimed + rounds / 2];
    return BARGE_OK;
}

static void print_result(const cli_call *call, const char *device, uint64_t size, uint64_t rounds,
                         const timing *large, const timing *small)
{
    double gigabytes = (double)size / 1e9;
    double whole = gigabytes / large->total_seconds, pack = gigabytes / large->pack_seconds;
    if (call->json) {
        cli_json_text('{', "peer", call->operand);
        cli_json_text(',', "path", large->path);
        printf(",\"device\":\"%s\",\"bytes\":%" PRIu64 ",\"rounds\":%" PRIu64
               ",\"pack_seconds\":%.6g,\"total_seconds\":%.6g,\"gb_per_second\":%.6g"
               ",\"latency_seconds\":%.6g}\n",
               device, size, rounds, large->pack_seconds, large->total_seconds, whole,
               small->total_seconds);
        return;
    }
    printf("%s from %s to %s, path %s, median of %" PRIu64 "\n", bg_size_text(size).text, device,
           bg_quote(call->operand).text, large->path, rounds);
    printf("pack              %9.3f ms  %8.2f GB/s\n", large->pack_seconds * 1e3, pack);
    printf("pack and deliver  %9.3f ms  %8.2f GB/s\n", large->total_seconds * 1e3, whole);
    printf("a table of 1 byte %9.3f ms\n", small->total_seconds * 1e3);
}

static barge_status run_bench(barge_client *client, const cli_call *call, barge_error *err)
{
    uint64_t size = call->size ? call->size : DEFAULT_SIZE;
    uint64_t rounds = call->count ? bg_min(call->count, MAX_ROUNDS) : DEFAULT_ROUNDS;
    barge_device device = call->device;
    if (device.type == BARGE_DEVICE_ANY)
        device.type = barge_gpu_count() > 0 ? BARGE_DEVICE_CUDA : BARGE_DEVICE_HOST;
    timing large, small;
    BG_TRY(measure(client, call, size, device, rounds, &large, err));
    /* The peer keeps the last table that is sent, so the small ones come last. */
    BG_TRY(measure(client, call, 1, device, SMALL_ROUNDS, &small, err));
    char name[BARGE_DEVICE_NAME_SIZE];
    print_result(call, barge_device_name(device, name), size, rounds, &large, &small);
    return BARGE_OK;
}

const cli_command cli_bench = {.name = "bench",
                               .operand = "PEER",
                               .options = "size count device json timeout",
                               .summary = "Measure the speed of delivery to a peer.",
                               .run = run_bench,
                               .timeout = BARGE_DEFAULT_TIMEOUT};
