#include "tests/unit/shuffle/world.h"

#include "tests/support/check.h"

typedef struct event {
    bg_link link;
    bg_time at;
    world_action *act;
    void *arg;
} event;

/* A note between two nodes, or news that one has of another. */
typedef struct flight {
    world_node *from, *to;
    uint64_t from_life;
    bg_writer label;
    bg_note note;
    world_body *body;
    bg_time deadline;
    bool is_double;
    bg_verdict verdict;
    barge_error error;
} flight;

uint64_t world_random(world *in, uint64_t bound)
{
    return test_random(&in->seed) % bound;
}

bg_time world_delay(world *in)
{
    return world_random(in, world_random(in, 8) ? BG_MILLISECOND : 60 * BG_MILLISECOND);
}

void world_later(world *in, bg_time delay, world_action *act, void *arg)
{
    event *added = BG_NEW(event);
    *added = (event){.at = in->now + delay, .act = act, .arg = arg};
    bg_link *next = in->events.first;
    while (next && BG_ITEM(next, event, link)->at <= added->at)
        next = next->next;
    bg_list_insert(&in->events, &added->link, next);
}

world_body *world_body_create(world *in, const uint64_t *values, uint64_t rows)
{
    world_body *body = bg_alloc(1, sizeof *body + rows * sizeof *values);
    *body = (world_body){in, 1, rows};
    if (rows)
        memcpy(body->values, values, rows * sizeof *values);
    in->num_bodies++;
    return body;
}

static void retain(void *body)
{
    ((world_body *)body)->references++;
}

void world_body_release(void *released)
{
    world_body *body = released;
    if (!body || --body->references)
        return;
    body->world->num_bodies--;
    free(body);
}

static world_node *node_named(world *in, const char *name)
{
    return &in->nodes[name[1] - '0'];
}

static flight *make_flight(world_node *from, world_node *to, const bg_note *note, void *body)
{
    flight *made = BG_NEW(flight);
    *made = (flight){from, to, from->life, .note = *note, .body = body};
    made->note.payload = (bg_bytes){0};
    bg_put_note(&made->label, note);
    if (body)
        retain(body);
    return made;
}

static void free_flight(flight *sent)
{
    world_body_release(sent->body);
    bg_writer_free(&sent->label);
    free(sent);
}

static bool sender_lives(const flight *sent)
{
    return sent->from->machine && sent->from->life == sent->from_life;
}

static void settle(world *in, void *arg)
{
    (void)in;
    flight *sent = arg;
    if (sender_lives(sent) && !sent->is_double)
        bg_shuffle_settle(sent->from->machine, sent->to->name, &sent->note, sent->verdict,
                          sent->error.status ? &sent->error : NULL);
    free_flight(sent);
}

static void tell_of(world_node *node, const world_node *peer)
{
    uint64_t *known = &node->known_life[peer - node->world->nodes];
    uint64_t life = peer->machine ? peer->life : 0;
    if (!node->machine || node == peer || *known == life)
        return;
    if (*known)
        bg_shuffle_peer_changed(node->machine, peer->name, *known, false);
    if (life)
        bg_shuffle_peer_changed(node->machine, peer->name, life, true);
    *known = life;
}

static void arrive(world *in, void *arg)
{
    flight *sent = arg;
    if (!sent->to->machine && sender_lives(sent) && !sent->is_double && in->now < sent->deadline) {
        /* Until it is sure that the receiver never got it, the net tries again. */
        if (world_random(in, 50)) {
            world_later(in, 100 * BG_MILLISECOND, arrive, sent);
            return;
        }
    }
    if (!sent->to->machine) {
        bg_error_set(&sent->error,
                     in->now < sent->deadline ? BARGE_DATA_LOST : BARGE_PEER_UNAVAILABLE,
                     "the peer is down");
    } else if (sent->from != sent->to || sender_lives(sent)) {
        tell_of(sent->to, sent->from);
        tell_of(sent->from, sent->to);
        bg_reader label = bg_read(bg_written(&sent->label));
        bg_note note = bg_get_note(&label);
        assert_false(label.failed);
        sent->verdict = bg_shuffle_receive(sent->to->machine, sent->from->name, &note, sent->body);
    }
    world_later(in, world_delay(in), settle, sent);
}

static void send_note(void *owner, const char *peer, const bg_note *note, void *body,
                      bg_time deadline)
{
    world_node *from = owner;
    world *in = from->world;
    if (in->watch)
        in->watch(in, note);
    int copies = world_random(in, 100) < in->doubling ? 2 : 1;
    for (int i = 0; i < copies; i++) {
        flight *sent = make_flight(from, node_named(in, peer), note, body);
        sent->deadline = deadline;
        sent->is_double = i > 0;
        world_later(in, world_delay(in) * (i ? 5 : 1), arrive, sent);
    }
}

static void answer(world *in, void *arg)
{
    (void)in;
    flight *served = arg;
    if (sender_lives(served))
        bg_shuffle_answer(served->from->machine, served->to->name, &served->note, served->body,
                          NULL);
    free_flight(served);
}

static void serve(void *owner, const bg_shuffle_order *order)
{
    world_node *node = owner;
    bg_writer values = {0};
    for (const bg_shuffle_slice *slice = order->slices; slice != order->slices + order->num_slices;
         slice++) {
        const world_body *body = slice->body;
        assert_true(slice->start < slice->stop && slice->stop <= body->rows);
        bg_put_raw(&values, body->values + slice->start, (slice->stop - slice->start) * 8);
    }
    world_body *joined = world_body_create(node->world, (uint64_t *)values.data, values.size / 8);
    world_later(node->world, world_delay(node->world), answer,
                make_flight(node, node_named(node->world, order->peer), &order->answer, joined));
    world_body_release(joined);
    bg_writer_free(&values);
}

static bg_time now(void *owner)
{
    return ((world_node *)owner)->world->now;
}

static void wake(void *owner, bg_time at)
{
    ((world_node *)owner)->wake_at = at;
}

static const char *peer_at(void *owner, size_t index)
{
    return ((world_node *)owner)->peers[index];
}

/* It is always too late, which is the harder case. */
static void recall(void *owner, uint64_t id)
{
    (void)owner;
    (void)id;
}

static uint64_t rows(const void *body)
{
    return ((const world_body *)body)->rows;
}

static barge_device device(const void *body)
{
    (void)body;
    return (barge_device){BARGE_DEVICE_HOST, 0};
}

static uint64_t batch_limit(void *owner, barge_device id)
{
    (void)owner;
    (void)id;
    return UINT64_MAX;
}

static void bring_news(world *in, void *arg)
{
    (void)in;
    flight *news = arg;
    tell_of(news->to, news->from);
    free_flight(news);
}

static void spread_news(world_node *node)
{
    world *in = node->world;
    for (world_node *other = in->nodes; other < in->nodes + in->num_nodes; other++) {
        bg_note none = {BG_NOTE_CHECK};
        world_later(in, world_delay(in) * 3, bring_news, make_flight(node, other, &none, NULL));
        world_later(in, world_delay(in), bring_news, make_flight(other, node, &none, NULL));
    }
}

void world_revive(world_node *node)
{
    bg_shuffle_host host = {.owner = node,
                            .now = now,
                            .wake = wake,
                            .peer_at = peer_at,
                            .send = send_note,
                            .recall = recall,
                            .serve = serve,
                            .retain = retain,
                            .release = world_body_release,
                            .rows = rows,
                            .device = device,
                            .batch_limit = batch_limit};
    node->life++;
    node->wake_at = BG_NEVER;
    memset(node->known_life, 0, sizeof node->known_life);
    node->machine = bg_shuffle_node_create(node->name, test_random(&node->world->seed), &host);
    spread_news(node);
}

void world_kill(world_node *node)
{
    bg_shuffle_node_destroy(node->machine);
    node->machine = NULL;
    spread_news(node);
}

void world_start(world *made, size_t num_nodes)
{
    made->num_nodes = num_nodes;
    for (size_t i = 0; i < num_nodes; i++) {
        world_node *node = &made->nodes[i];
        *node = (world_node){made, {'n', (char)('0' + i)}};
        size_t turn = world_random(made, num_nodes), count = 0;
        for (size_t k = 0; k < num_nodes; k++)
            if ((k + turn) % num_nodes != i)
                node->peers[count++] = made->nodes[(k + turn) % num_nodes].name;
    }
    for (size_t i = 0; i < num_nodes; i++)
        world_revive(&made->nodes[i]);
}

static bool step(world *in, bg_time end)
{
    event *next = BG_ITEM(in->events.first, event, link);
    bg_time at = next ? next->at : BG_NEVER;
    world_node *woken = NULL;
    for (world_node *node = in->nodes; node < in->nodes + in->num_nodes; node++) {
        if (node->machine && node->wake_at < at) {
            woken = node;
            at = node->wake_at;
        }
    }
    if (at >= end)
        return false;
    in->now = at > in->now ? at : in->now;
    if (woken) {
        woken->wake_at = BG_NEVER;
        bg_shuffle_tick(woken->machine);
    } else if (next) {
        bg_list_remove(&next->link);
        next->act(in, next->arg);
        free(next);
    }
    return true;
}

void world_run(world *in, bg_time end)
{
    while (step(in, end)) {
    }
}

void world_finish(world *in)
{
    for (world_node *node = in->nodes; node < in->nodes + in->num_nodes; node++)
        if (node->machine)
            world_kill(node);
    world_run(in, BG_NEVER);
    assert_int_equal(in->num_bodies, 0);
}
