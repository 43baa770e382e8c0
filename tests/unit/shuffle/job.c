#include "tests/unit/shuffle/job.h"

#include "base/checked.h"

/* More than this are notes that chase each other for ever. */
#define MOST_EVENTS 100000

static decision *decision_of(history *job, uint64_t shuffle)
{
    decision *found = job->decisions;
    while (found->shuffle && found->shuffle != shuffle)
        expect(job, ++found < job->decisions + MOST_LIVES);
    found->shuffle = shuffle;
    return found;
}

static const char *first_node(const bg_shuffle_spec *spec)
{
    bg_reader names = spec->nodes.texts;
    return bg_get_text(&names);
}

/* Only an attempt that has committed wins, and no two nodes ever know different winners. */
static void check_winners(void *arg, const bg_shuffle_report *report)
{
    history *job = arg;
    for (uint32_t map = 0; report->num_won && map < job->maps; map++) {
        const actor **known = &decision_of(job, report->spec->id)->winners[map];
        for (const actor *each = job->actors; report->winners[map] && !*known; each++) {
            expect(job, each < job->actors + job->num_actors);
            if (each->attempt == report->winners[map])
                *known = each;
        }
        if (report->winners[map])
            expect(job, (*known)->attempt == report->winners[map] && (*known)->has_committed &&
                            (*known)->index == map);
    }
    if (report->roster_version && strcmp(report->decider, first_node(report->spec)) != 0)
        job->has_changed_decider = true;
}

void job_watch(world *in, const world_node *node)
{
    history *job = BG_CONTAINER(in, history, world);
    expect(job, in->num_events < MOST_EVENTS);
    bg_shuffle_describe(node->machine, check_winners, job);
}

static void act(world *in, void *arg);

static void proceed(actor *self, stage next)
{
    self->stage = next;
    world_later(&self->job->world, world_delay(&self->job->world), act, self);
}

void job_add(history *job, role kind, uint32_t index, bg_time delay)
{
    if (job->num_actors == MOST_ACTORS) {
        expect(job, job->may_fail);
        return;
    }
    world *in = &job->world;
    actor *added = &job->actors[job->num_actors++];
    *added = (actor){job, kind, UNBORN, index};
    added->puts_left = (unsigned)world_random(in, 4);
    added->will_die = kind == WRITER && job->num_actors < 40 && world_random(in, 3) == 0;
    added->max_bytes = world_random(in, 2) ? 0 : 1 + world_random(in, 40);
    added->wanted = (bg_read_selection){.map_stop = job->maps};
    if (kind == READER && world_random(in, 4) == 0) {
        added->wanted.has_maps = true;
        added->wanted.map_stop = (uint32_t)world_random(in, job->maps + 1);
        added->wanted.map_start = (uint32_t)world_random(in, added->wanted.map_stop + 1);
    }
    world_later(in, delay + world_delay(in), act, added);
}

static void fail_actor(actor *self, const barge_error *error)
{
    history *job = self->job;
    self->stage = OVER;
    /* The owners that a call names have to be there. */
    if (self->role == CREATOR && (job->has_owners || job->may_fail)) {
        job->has_owners = false;
        if (job->num_actors < 30)
            job_add(job, CREATOR, 0, BG_SECOND);
        return;
    }
    if (!job->may_fail)
        fail_msg("history %" PRIu64 " may not fail, but: %s", job->number, error->message);
    /* An id is unknown if every node that knew it has restarted, or is cut off. */
    bool is_unknown = error->status == BARGE_INVALID_INPUT && !self->shuffle;
    expect(job, error->status == BARGE_DATA_LOST || error->status == BARGE_TIMEOUT ||
                    error->status == BARGE_PEER_UNAVAILABLE || is_unknown);
    if (self->role == READER)
        *(error->status == BARGE_DATA_LOST ? &job->tally->lost : &job->tally->late) += 1;
    if (self->role == WRITER && job->num_actors < 30)
        job_add(job, WRITER, self->index, 0);
}

static void expected_rows(const actor *self, uint32_t partition, bg_writer *rows)
{
    const decision *decided = decision_of(self->job, self->shuffle);
    for (uint32_t map = 0; map < self->job->maps; map++) {
        expect(self->job, decided->winners[map]);
        if (map < self->wanted.map_start || map >= self->wanted.map_stop)
            continue;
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
        if (self->role == CREATOR) {
            self->stage = OVER;
            self->job->id = self->shuffle;
            world_later(&self->job->world, 0, self->job->created, self->job);
        } else {
            proceed(self, JOINED);
        }
    } else if (self->stage == REJOINING) {
        proceed(self, REJOINED);
    } else {
        self->stage = OVER;
        if (self->role == READER)
            check_read(self, result);
        if (self->role == SIZER)
            check_sizes(self, result->payload);
        if (self->role == WRITER) {
            job_watch(&self->job->world, self->node); /* it may have learnt in this very step */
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
    uint32_t count =
        job->has_owners ? (uint32_t)bg_max(job->world.num_nodes / 2 + 1, job->replicas) : 0;
    for (uint32_t i = 0; i < count; i++) {
        bg_put_text(&names, job->world.nodes[i].name);
        bg_put_u32(&owners, count - 1 - i);
    }
    /* A creator that has died may have left its name in use. */
    char name[] = {(char)('a' + job->number % 26),
                   (char)(self->role == CREATOR ? '0' + (self - job->actors) : 0), 0};
    self->stage = JOINING;
    if (job->id)
        bg_shuffle_find(self->node->machine, &self->task, job->id, "");
    else
        bg_shuffle_join(self->node->machine, &self->task,
                        &(bg_shuffle_spec){0, name, job->partitions, job->maps, TTL,
                                           .nodes = bg_text_list_of(&names, count),
                                           .owners = bg_written(&owners), .replicas = job->replicas,
                                           .creator = self->role == CREATOR});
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
    if (self->role == WRITER || self->role == CREATOR || !self->job->may_fail)
        job_add(self->job, self->role, self->index, 0);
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
    bool has_rejoined = self->stage == REJOINED;
    self->stage = WAITING;
    if (self->role == READER) {
        bg_shuffle_read(machine, &self->task, self->shuffle, self->index, &self->wanted,
                        self->rows->size / 8, self->max_bytes);
    } else if (self->role == SIZER) {
        bg_shuffle_sizes(machine, &self->task, self->shuffle);
    } else if (self->role == DROPPER) {
        bg_shuffle_drop(machine, &self->task, self->shuffle);
    } else if (!has_rejoined) {
        self->stage = REJOINING;
        bg_shuffle_rejoin(machine, &self->task, self->shuffle);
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
    for (int i = 0; self->stage == UNBORN && i < 8 && !(self->node && self->node->machine); i++)
        self->node = &in->nodes[world_random(in, in->num_nodes)];
    if (!self->node->machine)
        die(self);
    else if (self->stage == UNBORN)
        join(self);
    else if (self->stage == JOINED || self->stage == REJOINED)
        begin_work(self);
    else
        write_on(self);
}

/* Half of the time a reader that holds a handle lives on, as a client does. */
void job_kill(history *job, world_node *node)
{
    BG_EACH (each, job->actors, job->num_actors)
        if (each->node == node && each->stage != OVER &&
            (each->stage != JOINED || world_random(&job->world, 2)))
            die(each);
    world_kill(node);
}

uint64_t job_winning_bytes(history *job)
{
    const decision *decided = job->id ? decision_of(job, job->id) : job->decisions;
    uint64_t bytes = 0;
    for (uint32_t map = 0; map < job->maps; map++)
        for (uint32_t partition = 0; partition < job->partitions; partition++)
            bytes += decided->winners[map]->rows[partition].size;
    return bytes;
}

void job_finish(history *job)
{
    BG_EACH (each, job->actors, job->num_actors) {
        expect(job, each->stage == OVER);
        bg_writer_free(&each->spec);
        for (size_t i = 0; i < MOST_PARTITIONS; i++)
            bg_writer_free(&each->rows[i]);
    }
    world_finish(&job->world);
}
