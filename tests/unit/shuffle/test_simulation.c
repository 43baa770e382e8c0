/* Thousands of seeded histories of a job. Every attempt puts rows of its own, so a read that mixed
 * two attempts, missed a put or doubled one would show. BARGE_HISTORIES sets how many are run. */
#include "tests/support/check.h"
#include "tests/unit/shuffle/world.h"

#include "base/checked.h"

#include <inttypes.h>

#define MOST_MAPS 4
#define MOST_PARTITIONS 6
#define MOST_ACTORS 96
#define MOST_LIVES 16
#define TIMEOUT (10 * BG_SECOND)
#define TTL (100 * BG_SECOND)

typedef enum role { WRITER, READER, SIZER, DROPPER } role;
typedef enum stage { UNBORN, JOINING, JOINED, WRITING, WAITING, OVER } stage;

/* A task of the job: it joins the shuffle on some node, and does one thing there. */
typedef struct actor {
    struct history *job;
    role role;
    stage stage;
    uint32_t index; /* its map or partition */
    world_node *node;
    bg_shuffle_task task;
    bg_writer spec;
    uint64_t shuffle, attempt;
    unsigned puts_left;
    bool will_die, has_committed;
    uint64_t max_bytes;
    bg_writer rows[MOST_PARTITIONS]; /* what it has put, or read */
} actor;

typedef struct decision {
    uint64_t shuffle;
    const actor *winners[MOST_MAPS];
} decision;

typedef struct tally {
    uint64_t exact, lost, late, beaten;
} tally;

typedef struct history {
    world world;
    uint64_t number;
    uint32_t maps, partitions;
    bool kills_nodes, has_owners, is_dropping;
    actor actors[MOST_ACTORS];
    size_t num_actors;
    decision decisions[MOST_LIVES];
    uint64_t last_row;
    tally *tally;
} history;

#define expect(job, holds) \
    do { \
        if (!(holds)) \
            fail_msg("history %" PRIu64 ": %s", (job)->number, #holds); \
    } while (0)

static decision *decision_of(history *job, uint64_t shuffle)
{
    decision *found = job->decisions;
    while (found->shuffle && found->shuffle != shuffle)
        expect(job, ++found < job->decisions + MOST_LIVES);
    found->shuffle = shuffle;
    return found;
}

/* Only an attempt that has committed wins, and no map has two winners. */
static void watch(world *in, const bg_note *note)
{
    history *job = BG_CONTAINER(in, history, world);
    if (note->kind != BG_NOTE_WINNER)
        return;
    const actor *winner = job->actors;
    while (winner->attempt != note->task)
        expect(job, ++winner < job->actors + job->num_actors);
    const actor **known = &decision_of(job, note->shuffle)->winners[note->index];
    expect(job, winner->has_committed && winner->index == note->index);
    expect(job, !*known || *known == winner);
    *known = winner;
}

static void act(world *in, void *arg);

static void proceed(actor *self, stage next)
{
    self->stage = next;
    world_later(&self->job->world, world_delay(&self->job->world), act, self);
}

static void add_actor(history *job, role kind, uint32_t index)
{
    if (job->num_actors == MOST_ACTORS) {
        expect(job, job->kills_nodes);
        return;
    }
    actor *added = &job->actors[job->num_actors++];
    *added = (actor){job, kind, UNBORN, index};
    added->puts_left = (unsigned)world_random(&job->world, 4);
    added->will_die = kind == WRITER && job->num_actors < 40 && world_random(&job->world, 3) == 0;
    added->max_bytes = world_random(&job->world, 2) ? 0 : 1 + world_random(&job->world, 40);
    proceed(added, UNBORN);
}

static void fail_actor(actor *self, const barge_error *error)
{
    history *job = self->job;
    if (!job->kills_nodes && !job->is_dropping)
        fail_msg("history %" PRIu64 " has no fault, but: %s", job->number, error->message);
    expect(job, error->status == BARGE_DATA_LOST || error->status == BARGE_TIMEOUT ||
                    error->status == BARGE_PEER_UNAVAILABLE);
    if (self->role == READER)
        *(error->status == BARGE_DATA_LOST ? &job->tally->lost : &job->tally->late) += 1;
    self->stage = OVER;
    if (self->role == WRITER && job->num_actors < 30)
        add_actor(job, WRITER, self->index);
}

static void expected_rows(const actor *self, uint32_t partition, bg_writer *rows)
{
    const decision *decided = decision_of(self->job, self->shuffle);
    for (uint32_t map = 0; map < self->job->maps; map++) {
        expect(self->job, decided->winners[map]);
        const bg_writer *put = &decided->winners[map]->rows[partition];
        bg_put_raw(rows, put->data, put->size);
    }
}

static void check_read(actor *self, const bg_shuffle_result *result)
{
    const world_body *body = result->body;
    bg_writer wanted = {0};
    expected_rows(self, self->index, &wanted);
    bg_put_raw(self->rows, body->values, body->rows * 8);
    expect(self->job, result->number == wanted.size / 8);
    if (self->max_bytes && self->rows->size < wanted.size) {
        expect(self->job, body->rows && body->rows * 8 <= bg_max(self->max_bytes, 8));
        proceed(self, JOINED);
    } else {
        expect(self->job, bg_bytes_equal(bg_written(self->rows), bg_written(&wanted)));
        self->job->tally->exact++;
    }
    bg_writer_free(&wanted);
}

static void put_sizes(bg_writer *out, uint32_t partition, size_t bytes)
{
    if (bytes)
        bg_put_shuffle_piece(out, &(bg_shuffle_piece){partition, bytes / 8, bytes});
}

static void check_sizes(const actor *self, bg_bytes sizes)
{
    bg_writer wanted = {0}, rows = {0};
    for (uint32_t partition = 0; partition < self->job->partitions; partition++) {
        rows.size = 0;
        expected_rows(self, partition, &rows);
        put_sizes(&wanted, partition, rows.size);
    }
    expect(self->job, bg_bytes_equal(sizes, bg_written(&wanted)));
    bg_writer_free(&wanted);
    bg_writer_free(&rows);
}

static void done(bg_shuffle_task *task, const bg_shuffle_result *result)
{
    actor *self = BG_CONTAINER(task, actor, task);
    if (result->error) {
        fail_actor(self, result->error);
    } else if (self->stage == JOINING) {
        bg_put_raw(&self->spec, result->payload.data, result->payload.size);
        self->shuffle = bg_get_u64(&(bg_reader){result->payload.data, result->payload.size});
        proceed(self, JOINED);
    } else {
        self->stage = OVER;
        if (self->role == READER)
            check_read(self, result);
        if (self->role == SIZER)
            check_sizes(self, result->payload);
        if (self->role == WRITER) {
            const actor *winner = decision_of(self->job, self->shuffle)->winners[self->index];
            expect(self->job, winner && (winner == self) == (result->number == 1));
            self->job->tally->beaten += winner != self;
        }
    }
}

static void join(actor *self)
{
    history *job = self->job;
    bg_writer names = {0}, owners = {0};
    uint32_t count = job->has_owners ? (uint32_t)job->world.num_nodes / 2 + 1 : 0;
    for (uint32_t i = 0; i < count; i++) {
        bg_put_text(&names, job->world.nodes[i].name);
        bg_put_u32(&owners, count - 1 - i);
    }
    char name[] = {(char)('a' + job->number % 26), 0};
    self->stage = JOINING;
    bg_shuffle_join(self->node->machine, &self->task,
                    &(bg_shuffle_spec){0, name, job->partitions, job->maps, TTL,
                                       .nodes = bg_text_list_of(&names, count),
                                       .owners = bg_written(&owners)});
    bg_writer_free(&names);
    bg_writer_free(&owners);
}

static barge_status put(actor *self, barge_error *err)
{
    history *job = self->job;
    bg_reader in = bg_read(bg_written(&self->spec));
    bg_shuffle_spec spec = bg_get_shuffle_spec(&in);
    barge_status status = BARGE_OK;
    for (uint32_t node = 0; node < spec.nodes.count && status == BARGE_OK; node++) {
        bg_writer values = {0}, pieces = {0};
        for (uint32_t partition = 0; partition < spec.partitions; partition++) {
            uint64_t rows =
                bg_shuffle_owner(&spec, partition) == node ? world_random(&job->world, 4) : 0;
            put_sizes(&pieces, partition, rows * 8);
            while (rows--) {
                bg_put_u64(&values, ++job->last_row);
                bg_put_u64(&self->rows[partition], job->last_row);
            }
        }
        world_body *body = world_body_create(&job->world, (uint64_t *)values.data, values.size / 8);
        if (body->rows)
            status = bg_attempt_put(self->node->machine, &self->task, node, bg_written(&pieces),
                                    body, self->task.question.deadline, err);
        world_body_release(body);
        bg_writer_free(&values);
        bg_writer_free(&pieces);
    }
    return status;
}

static void die(actor *self)
{
    if (self->node && self->node->machine)
        bg_shuffle_cancel(self->node->machine, &self->task);
    self->stage = OVER;
    if (self->role == WRITER)
        add_actor(self->job, WRITER, self->index);
}

static void die_waiting(world *in, void *arg)
{
    (void)in;
    if (((actor *)arg)->stage == WAITING)
        die(arg);
}

static void write_on(actor *self)
{
    world *in = &self->job->world;
    barge_error error;
    if (self->will_die && world_random(in, 2)) {
        die(self);
    } else if (self->puts_left-- == 0) {
        bg_writer sizes = {0};
        for (uint32_t partition = 0; partition < self->job->partitions; partition++)
            put_sizes(&sizes, partition, self->rows[partition].size);
        self->has_committed = true;
        self->stage = WAITING;
        if (self->will_die)
            world_later(in, world_delay(in), die_waiting, self);
        bg_attempt_commit(self->node->machine, &self->task, bg_written(&sizes));
        bg_writer_free(&sizes);
    } else if (put(self, &error) == BARGE_OK) {
        proceed(self, WRITING);
    } else {
        bg_shuffle_cancel(self->node->machine, &self->task);
        fail_actor(self, &error);
    }
}

static void begin_work(actor *self)
{
    bg_shuffle_node *machine = self->node->machine;
    barge_error error;
    self->stage = WAITING;
    if (self->role == READER) {
        bg_shuffle_read(machine, &self->task, self->shuffle, self->index, self->rows->size / 8,
                        self->max_bytes);
    } else if (self->role == SIZER) {
        bg_shuffle_sizes(machine, &self->task, self->shuffle);
    } else if (self->role == DROPPER) {
        bg_shuffle_drop(machine, &self->task, self->shuffle);
    } else if (bg_attempt_open(machine, &self->task, self->shuffle, self->index, &error)) {
        fail_actor(self, &error);
    } else {
        self->attempt = self->task.question.id;
        proceed(self, WRITING);
    }
}

static void act(world *in, void *arg)
{
    actor *self = arg;
    if (self->stage == OVER)
        return;
    self->task.question.deadline = in->now + TIMEOUT;
    self->task.done = done;
    if (self->stage == UNBORN)
        self->node = &in->nodes[world_random(in, in->num_nodes)];
    if (!self->node->machine)
        die(self);
    else if (self->stage == UNBORN)
        join(self);
    else if (self->stage == JOINED)
        begin_work(self);
    else
        write_on(self);
}

static void revive(world *in, void *node)
{
    (void)in;
    world_revive(node);
}

/* Half of the time a reader that holds a handle lives on, as a client does. */
static void kill_node(world *in, void *arg)
{
    history *job = arg;
    world_node *node = &in->nodes[world_random(in, in->num_nodes)];
    if (!node->machine)
        return;
    for (actor *each = job->actors; each < job->actors + job->num_actors; each++)
        if (each->node == node && each->stage != OVER &&
            (each->stage != JOINED || world_random(in, 2)))
            die(each);
    world_kill(node);
    if (world_random(in, 3))
        world_later(in, world_delay(in) * 4, revive, node);
}

static void add_readers(world *in, void *arg)
{
    (void)in;
    history *job = arg;
    for (uint32_t partition = 0; partition < job->partitions; partition++)
        add_actor(job, READER, partition);
    add_actor(job, SIZER, 0);
}

static void add_dropper(world *in, void *job)
{
    (void)in;
    add_actor(job, DROPPER, 0);
}

static bg_shuffle_stats total_stats(const world *in)
{
    bg_shuffle_stats total = {0};
    for (const world_node *node = in->nodes; node < in->nodes + in->num_nodes; node++) {
        bg_shuffle_stats own =
            node->machine ? bg_shuffle_node_stats(node->machine) : (bg_shuffle_stats){0};
        total.shuffles += own.shuffles;
        total.bytes += own.bytes;
        total.bookkeeping += own.bookkeeping;
    }
    return total;
}

/* With no fault, the nodes hold the winners' rows and no others, and a drop frees those. */
static void check_holdings(history *job)
{
    uint64_t bytes = 0;
    for (uint32_t map = 0; map < job->maps; map++)
        for (uint32_t partition = 0; partition < job->partitions; partition++)
            bytes += job->decisions->winners[map]->rows[partition].size;
    expect(job, total_stats(&job->world).bytes == bytes);
    add_dropper(&job->world, job);
    world_run(&job->world, job->world.now + TIMEOUT);
    expect(job, total_stats(&job->world).bytes == 0);
    /* The double of a join may come after the drop, and make an empty shuffle. */
    expect(job, total_stats(&job->world).shuffles == 0 || job->world.doubling);
}

static void run_history(uint64_t number, bool kills_nodes, bool is_dropping, tally *counts)
{
    history *job = BG_NEW(history);
    world *in = &job->world;
    *in = (world){.seed = number, .watch = watch};
    in->doubling = (unsigned)world_random(in, 4) * 10;
    job->number = number;
    job->maps = 1 + (uint32_t)world_random(in, MOST_MAPS);
    job->partitions = 1 + (uint32_t)world_random(in, MOST_PARTITIONS);
    job->has_owners = world_random(in, 3) == 0;
    job->kills_nodes = kills_nodes;
    job->is_dropping = is_dropping;
    job->tally = counts;
    world_start(in, 1 + world_random(in, WORLD_MOST_NODES));
    for (uint32_t map = 0; map < job->maps; map++)
        for (uint64_t twins = 1 + world_random(in, 2); twins; twins--)
            add_actor(job, WRITER, map);
    add_readers(in, job);
    world_later(in, world_random(in, BG_SECOND), add_readers, job);
    for (uint64_t kills = kills_nodes ? 1 + world_random(in, 2) : 0; kills; kills--)
        world_later(in, world_random(in, 400 * BG_MILLISECOND), kill_node, job);
    if (is_dropping)
        world_later(in, world_random(in, 200 * BG_MILLISECOND), add_dropper, job);
    world_run(in, TTL / 2);
    if (!kills_nodes && !is_dropping)
        check_holdings(job);
    world_run(in, 10 * TTL);
    expect(job, total_stats(in).shuffles == 0 && total_stats(in).bookkeeping == 0);
    for (actor *each = job->actors; each < job->actors + job->num_actors; each++) {
        expect(job, each->stage == OVER);
        bg_writer_free(&each->spec);
        for (size_t i = 0; i < MOST_PARTITIONS; i++)
            bg_writer_free(&each->rows[i]);
    }
    world_finish(in);
    free(job);
}

static tally run_histories(bool kills_nodes, bool is_dropping)
{
    const char *given = getenv("BARGE_HISTORIES");
    uint64_t count = given ? strtoull(given, NULL, 10) : 2000;
    tally counts = {0};
    for (uint64_t number = 0; number < count; number++)
        run_history(number, kills_nodes, is_dropping, &counts);
    print_message("reads: %" PRIu64 " exact, %" PRIu64 " lost, %" PRIu64 " timed out\n",
                  counts.exact, counts.lost, counts.late);
    return counts;
}

TEST(every_read_succeeds_while_only_writers_die)
{
    tally counts = run_histories(false, false);
    assert_true(counts.exact && counts.beaten);
}

TEST(every_read_is_exact_or_an_error_while_nodes_die)
{
    tally counts = run_histories(true, false);
    assert_true(counts.exact && counts.lost > counts.late);
}

TEST(every_read_is_exact_or_an_error_across_a_drop)
{
    tally counts = run_histories(false, true);
    assert_true(counts.exact && counts.lost);
    run_histories(true, true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_read_succeeds_while_only_writers_die),
        cmocka_unit_test(every_read_is_exact_or_an_error_while_nodes_die),
        cmocka_unit_test(every_read_is_exact_or_an_error_across_a_drop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
