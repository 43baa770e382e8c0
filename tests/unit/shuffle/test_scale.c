/* A thousand simulated nodes: what their commits cost the busiest of them. */
#include "tests/support/check.h"
#include "tests/unit/shuffle/world.h"

#include "base/checked.h"

#include <inttypes.h>

#define NODES 1024
#define MAPS 8192
#define MOST_CONTROL_NOTES 100000

typedef struct call {
    bg_shuffle_task task;
    bool has_ended;
    barge_error error;
    uint64_t number; /* a shuffle's id, whether a commit won, or the sum of a read's rows */
} call;

static void done(bg_shuffle_task *task, const bg_shuffle_result *result)
{
    call *self = BG_CONTAINER(task, call, task);
    const world_body *body = result->body;
    self->has_ended = true;
    self->number = body ? 0 : result->number;
    if (result->error)
        self->error = *result->error;
    if (result->payload.size)
        self->number = bg_get_u64(&(bg_reader){result->payload.data, result->payload.size});
    for (uint64_t row = 0; body && row < body->rows; row++)
        self->number += body->values[row];
}

static bg_shuffle_task *begin(const world *in, call *made, bg_time timeout)
{
    *made = (call){.task = {.question.deadline = in->now + timeout, .done = done}};
    return &made->task;
}

static uint64_t outcome(const call *ended)
{
    assert_true(ended->has_ended);
    assert_string_equal(ended->error.message, "");
    return ended->number;
}

static uint64_t create(world *in, uint32_t replicas)
{
    bg_writer names = {0}, owners = {0};
    for (uint32_t i = 0; i < in->num_nodes; i++) {
        bg_put_text(&names, in->nodes[i].name);
        bg_put_u32(&owners, i);
    }
    uint32_t count = (uint32_t)in->num_nodes;
    call creation;
    bg_shuffle_join(in->nodes->machine, begin(in, &creation, BG_SECOND),
                    &(bg_shuffle_spec){0, "job", count, MAPS, BG_NEVER,
                                       .nodes = bg_text_list_of(&names, count),
                                       .owners = bg_written(&owners), .replicas = replicas});
    world_run(in, in->now + BG_SECOND);
    bg_writer_free(&names);
    bg_writer_free(&owners);
    return outcome(&creation);
}

/* The notes for a commit are as many whether a map has sent one group or a thousand, and groups are
 * not control notes. So each map has one row, which is its number, for partition 0. */
static void commit_map(world *in, uint64_t shuffle, uint32_t map, uint32_t share, call *commit)
{
    bg_shuffle_node *node = in->nodes[map % in->num_nodes].machine;
    bg_writer pieces = {0};
    bg_put_shuffle_piece(&pieces, &(bg_shuffle_piece){0, 1, 8});
    world_body *body = world_body_create(in, &(uint64_t){map}, 1);
    bg_shuffle_task *task = begin(in, commit, 10 * BG_SECOND);
    assert_int_equal(bg_attempt_open(node, task, shuffle, map, NULL), BARGE_OK);
    assert_int_equal(bg_attempt_put(node, task, share, bg_written(&pieces), body, BG_NEVER, NULL),
                     BARGE_OK);
    bg_attempt_commit(node, task, bg_written(&pieces));
    world_body_release(body);
    bg_writer_free(&pieces);
}

static void note_share(void *share, const bg_shuffle_report *report)
{
    *(uint32_t *)share = bg_shuffle_owner(report->spec, 0);
}

/* The maps commit over most of a day, so no timer could gather them into batches. */
static void commit_maps(world *in, uint64_t shuffle, uint32_t start, uint32_t stop)
{
    uint32_t share;
    bg_shuffle_describe(in->nodes->machine, note_share, &share);
    for (uint32_t map = start; map < stop; map++) {
        call commit;
        commit_map(in, shuffle, map, share, &commit);
        world_run(in, in->now + 9 * BG_SECOND);
        assert_int_equal(outcome(&commit), 1);
    }
}

static call read_first_partition(world *in, uint64_t shuffle, bg_time timeout)
{
    call read;
    bg_shuffle_read(in->nodes[7].machine, begin(in, &read, timeout), shuffle, 0, NULL, 0, 0);
    world_run(in, in->now + timeout + BG_SECOND);
    return read;
}

static void run_job(uint32_t replicas)
{
    world in = {.seed = 1, .is_quiet = true};
    world_start(&in, NODES);
    uint64_t shuffle = create(&in, replicas);
    BG_EACH (node, in.nodes, NODES) {
        call join;
        bg_shuffle_rejoin(node->machine, begin(&in, &join, BG_SECOND), shuffle);
        assert_int_equal(outcome(&join), shuffle);
    }
    commit_maps(&in, shuffle, 0, MAPS - 3);
    /* The owner has yet to hear of the last few hundred winners. */
    assert_string_equal(read_first_partition(&in, shuffle, 0).error.message,
                        "timed out: shuffle \"job\" still waits for maps 8189-8191");
    commit_maps(&in, shuffle, MAPS - 3, MAPS);
    call read = read_first_partition(&in, shuffle, BG_SECOND);
    assert_int_equal(outcome(&read), (uint64_t)MAPS * (MAPS - 1) / 2);
    uint64_t most = 0, total = 0;
    BG_EACH (node, in.nodes, NODES) {
        most = bg_max(most, node->control_notes);
        total += node->control_notes;
    }
    print_message("%u replicas: %" PRIu64 " control notes on the busiest node, %" PRIu64
                  " on average\n",
                  replicas, most, total / NODES);
    assert_true(most <= MOST_CONTROL_NOTES);
    world_finish(&in);
}

TEST(no_node_is_a_bottleneck)
{
    run_job(1);
}

TEST(no_node_is_a_bottleneck_with_replicas)
{
    run_job(2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_node_is_a_bottleneck),
        cmocka_unit_test(no_node_is_a_bottleneck_with_replicas),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
