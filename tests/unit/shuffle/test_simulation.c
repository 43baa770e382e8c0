/* Thousands of seeded histories of a job, under each kind of fault. BARGE_HISTORIES sets how many
 * of each are run, and BARGE_FIRST_HISTORY where they start. BARGE_TRACE prints their notes. */
#include "tests/unit/shuffle/job.h"

#include "base/checked.h"

/* Long enough for a death to be noticed, and for the lost copies to be made again. */
#define TIME_TO_MEND (8 * BG_SECOND)
#define MOST_NODES 5

typedef struct scenario {
    uint32_t least_nodes;
    uint32_t replicas; /* 0 for any number that the nodes allow */
    bool may_fail;
    bool opens_by_name;
    bool spreads_tasks; /* over the time that the faults take */
    void (*add_faults)(history *job);
} scenario;

typedef struct trial {
    history job;
    const scenario *scenario;
    size_t num_restarts;
} trial;

static trial *trial_of(world *in)
{
    return BG_CONTAINER(in, trial, job.world);
}

static world_node *any_node(world *in)
{
    return &in->nodes[world_random(in, in->num_nodes)];
}

static size_t count_live(const world *in)
{
    size_t count = 0;
    BG_EACH (node, in->nodes, in->num_nodes)
        count += node->machine != NULL;
    return count;
}

/* Most often while the tasks that start at once are under way. */
static bg_time some_moment(world *in, bg_time latest)
{
    return world_random(in, world_random(in, 3) ? 400 * BG_MILLISECOND : latest);
}

static void add_readers(history *job, bg_time delay)
{
    for (uint32_t partition = 0; partition < job->partitions; partition++)
        job_add(job, READER, partition, delay);
    job_add(job, SIZER, 0, delay);
}

static void add_tasks(world *in, void *arg)
{
    history *job = arg;
    bool spreads = trial_of(in)->scenario->spreads_tasks;
    for (uint32_t map = 0; map < job->maps; map++)
        for (uint64_t twins = 1 + world_random(in, 2); twins; twins--)
            job_add(job, WRITER, map, spreads ? some_moment(in, 12 * BG_SECOND) : 0);
    add_readers(job, 0);
    add_readers(job, world_random(in, spreads ? 25 * BG_SECOND : BG_SECOND));
}

static void revive(world *in, void *node)
{
    (void)in;
    world_revive(node);
}

static void kill_any(world *in, void *job)
{
    world_node *node = any_node(in);
    if (!node->machine)
        return;
    job_kill(job, node);
    if (world_random(in, 3))
        world_later(in,
                    world_random(in, 4) ? world_delay(in) * 4 : some_moment(in, TIME_TO_MEND / 2),
                    revive, node);
}

static void kill_some(history *job)
{
    for (uint64_t kills = 1 + world_random(&job->world, 2); kills; kills--)
        world_later(&job->world, world_random(&job->world, 400 * BG_MILLISECOND), kill_any, job);
}

static void drop(history *job)
{
    job_add(job, DROPPER, 0, world_random(&job->world, 200 * BG_MILLISECOND));
}

static void kill_and_drop(history *job)
{
    kill_some(job);
    drop(job);
}

/* Two voters cannot tell a death from a split, so a node dies only while three are alive. */
static void kill_in_turn(world *in, void *job)
{
    if (count_live(in) > 2)
        kill_any(in, job);
    if (++trial_of(in)->num_restarts < 3)
        world_later(in, TIME_TO_MEND, kill_in_turn, job);
}

static void kill_one_at_a_time(history *job)
{
    world_later(&job->world, some_moment(&job->world, 4 * BG_SECOND), kill_in_turn, job);
}

static void restart_next(world *in, void *job);

/* Now and then the drain is called off instead. */
static void stop_once_free(world *in, void *arg)
{
    world_node *node = arg;
    history *job = &trial_of(in)->job;
    if (node->machine && world_random(in, 50) == 0) {
        bg_shuffle_set_leaving(node->machine, false);
        world_later(in, 300 * BG_MILLISECOND, restart_next, job);
        return;
    }
    barge_error why;
    bg_handover handover = node->machine ? bg_shuffle_handover(node->machine, &why) : 0;
    expect(job, job->may_fail || (handover != BG_HANDOVER_STUCK && in->now < TTL / 2));
    if (handover != BG_HANDOVER_DONE && handover != BG_HANDOVER_STUCK && in->now < TTL / 2) {
        world_later(in, world_delay(in) + BG_MILLISECOND, stop_once_free, node);
        return;
    }
    bg_time down_for = world_delay(in);
    if (node->machine) {
        job_kill(job, node);
        world_later(in, down_for, revive, node);
    }
    /* A script goes on as soon as the daemon has started, perhaps before its links are up. */
    world_later(in, down_for + 1 + world_random(in, 2) * some_moment(in, BG_SECOND), restart_next,
                job);
}

static void restart_next(world *in, void *job)
{
    (void)job;
    size_t turn = trial_of(in)->num_restarts++;
    if (turn == in->num_nodes)
        return;
    if (in->nodes[turn].machine)
        bg_shuffle_set_leaving(in->nodes[turn].machine, true);
    stop_once_free(in, &in->nodes[turn]);
}

static void restart_all_in_turn(history *job)
{
    world_later(&job->world, 200 * BG_MILLISECOND + some_moment(&job->world, BG_SECOND),
                restart_next, job);
}

static void drain_and_kill(world *in, void *job)
{
    bg_shuffle_set_leaving(any_node(in)->machine, true);
    world_later(in, world_delay(in) + world_random(in, 3 * BG_MILLISECOND), kill_any, job);
}

static void kill_during_a_drain(history *job)
{
    world_later(&job->world, 300 * BG_MILLISECOND + some_moment(&job->world, BG_SECOND),
                drain_and_kill, job);
}

static void heal(world *in, void *job)
{
    (void)job;
    BG_EACH (node, in->nodes, in->num_nodes)
        world_move(node, 1);
}

/* Sometimes a few nodes still reach both sides. */
static void split(world *in, void *job)
{
    uint64_t kinds = 2 + world_random(in, 2);
    BG_EACH (node, in->nodes, in->num_nodes)
        world_move(node, 1 + (unsigned)world_random(in, kinds));
    world_later(in, world_random(in, 2 * TIME_TO_MEND), world_random(in, 3) ? heal : split, job);
}

static void split_the_network(history *job)
{
    world_later(&job->world, some_moment(&job->world, 4 * BG_SECOND), split, job);
}

static void do_everything(history *job)
{
    split_the_network(job);
    if (world_random(&job->world, 2))
        restart_all_in_turn(job);
    for (uint64_t kills = world_random(&job->world, 3); kills; kills--)
        world_later(&job->world, some_moment(&job->world, 2 * TIME_TO_MEND), kill_any, job);
}

static bg_shuffle_stats total_stats(const world *in)
{
    bg_shuffle_stats total = {0};
    BG_EACH (node, in->nodes, in->num_nodes) {
        bg_shuffle_stats own =
            node->machine ? bg_shuffle_node_stats(node->machine) : (bg_shuffle_stats){0};
        total.shuffles += own.shuffles;
        total.bytes += own.bytes;
        total.bookkeeping += own.bookkeeping;
    }
    return total;
}

/* The nodes hold each replica of the winners' rows and no others, and a drop frees those. */
static void check_holdings(history *job)
{
    world *in = &job->world;
    expect(job,
           total_stats(in).bytes == job_winning_bytes(job) * bg_min(job->replicas, count_live(in)));
    job_add(job, DROPPER, 0, 0);
    world_run(in, in->now + TIMEOUT);
    expect(job, total_stats(in).bytes == 0);
    /* The double of a join, or a creator that died, may leave an empty shuffle. */
    expect(job, total_stats(in).shuffles == 0 || in->doubling || job->actors[1].role == CREATOR ||
                    job->has_changed_decider || count_live(in) < in->num_nodes ||
                    trial_of(in)->num_restarts);
}

static void run_history(const scenario *chosen, uint64_t number, tally *counts)
{
    trial *run = BG_NEW(trial);
    run->scenario = chosen;
    history *job = &run->job;
    world *in = &job->world;
    *in = (world){.seed = number, .is_traced = getenv("BARGE_TRACE"), .watch = job_watch};
    in->doubling = (unsigned)world_random(in, 4) * 10;
    world_start(in, chosen->least_nodes + world_random(in, MOST_NODES + 1 - chosen->least_nodes));
    job->number = number;
    job->maps = 1 + (uint32_t)world_random(in, MOST_MAPS);
    job->partitions = 1 + (uint32_t)world_random(in, MOST_PARTITIONS);
    job->replicas = chosen->replicas;
    if (!job->replicas)
        job->replicas =
            1 + (uint32_t)world_random(in, bg_min(3, in->num_nodes - (in->num_nodes > 1)));
    job->has_owners = world_random(in, 3) == 0;
    job->may_fail = chosen->may_fail;
    job->created = add_tasks;
    job->tally = counts;
    if (chosen->opens_by_name)
        add_tasks(in, job);
    else
        job_add(job, CREATOR, 0, 0);
    if (chosen->add_faults)
        chosen->add_faults(job);
    world_run(in, TTL / 2);
    if (!chosen->may_fail)
        check_holdings(job);
    world_run(in, 10 * TTL);
    expect(job, total_stats(in).shuffles == 0 && total_stats(in).bookkeeping == 0);
    counts->new_deciders += job->has_changed_decider;
    job_finish(job);
    free(run);
}

static uint64_t number_in(const char *variable, uint64_t fallback)
{
    const char *given = getenv(variable);
    return given ? strtoull(given, NULL, 10) : fallback;
}

static tally run_histories(scenario chosen)
{
    uint64_t first = number_in("BARGE_FIRST_HISTORY", 0),
             count = number_in("BARGE_HISTORIES", 2000);
    tally counts = {0};
    for (uint64_t number = first; number < first + count; number++)
        run_history(&chosen, number, &counts);
    print_message("reads: %" PRIu64 " exact, %" PRIu64 " lost, %" PRIu64 " other errors; %" PRIu64
                  " histories with a new decider\n",
                  counts.exact, counts.lost, counts.late, counts.new_deciders);
    return counts;
}

TEST(every_read_succeeds_while_only_writers_die)
{
    tally counts = run_histories((scenario){.least_nodes = 1, .opens_by_name = true});
    assert_true(counts.exact && counts.beaten && !counts.new_deciders);
}

TEST(every_read_is_exact_or_an_error_while_nodes_die)
{
    scenario deaths = {.least_nodes = 1,
                       .replicas = 1,
                       .may_fail = true,
                       .opens_by_name = true,
                       .add_faults = kill_some};
    tally counts = run_histories(deaths);
    assert_true(counts.exact && counts.lost > counts.late);
    deaths.replicas = 0;
    assert_true(run_histories(deaths).new_deciders);
}

TEST(every_read_is_exact_or_an_error_across_a_drop)
{
    scenario drops = {
        .least_nodes = 1, .may_fail = true, .opens_by_name = true, .add_faults = drop};
    tally counts = run_histories(drops);
    assert_true(counts.exact && counts.lost);
    drops.add_faults = kill_and_drop;
    run_histories(drops);
}

TEST(with_two_replicas_one_death_at_a_time_is_never_an_error)
{
    tally counts = run_histories((scenario){
        .least_nodes = 3, .replicas = 2, .spreads_tasks = true, .add_faults = kill_one_at_a_time});
    assert_true(counts.exact && counts.new_deciders);
}

TEST(a_rolling_restart_is_never_an_error)
{
    scenario restarts = {
        .least_nodes = 2, .replicas = 1, .spreads_tasks = true, .add_faults = restart_all_in_turn};
    tally counts = run_histories(restarts);
    assert_true(counts.exact && counts.new_deciders);
    restarts.replicas = 0;
    run_histories(restarts);
}

TEST(with_two_replicas_a_death_during_a_drain_is_never_an_error)
{
    tally counts = run_histories((scenario){
        .least_nodes = 4, .replicas = 2, .spreads_tasks = true, .add_faults = kill_during_a_drain});
    assert_true(counts.exact && counts.new_deciders);
}

TEST(a_split_network_never_has_two_winners)
{
    scenario splits = {
        .least_nodes = 2, .may_fail = true, .spreads_tasks = true, .add_faults = split_the_network};
    tally counts = run_histories(splits);
    assert_true(counts.exact && counts.lost && counts.new_deciders);
}

TEST(no_mix_of_faults_has_two_winners)
{
    tally counts = run_histories((scenario){
        .least_nodes = 2, .may_fail = true, .spreads_tasks = true, .add_faults = do_everything});
    assert_true(counts.exact && counts.lost && counts.new_deciders);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_read_succeeds_while_only_writers_die),
        cmocka_unit_test(every_read_is_exact_or_an_error_while_nodes_die),
        cmocka_unit_test(every_read_is_exact_or_an_error_across_a_drop),
        cmocka_unit_test(with_two_replicas_one_death_at_a_time_is_never_an_error),
        cmocka_unit_test(a_rolling_restart_is_never_an_error),
        cmocka_unit_test(with_two_replicas_a_death_during_a_drain_is_never_an_error),
        cmocka_unit_test(a_split_network_never_has_two_winners),
        cmocka_unit_test(no_mix_of_faults_has_two_winners),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
