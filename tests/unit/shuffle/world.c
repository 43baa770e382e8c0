#include "tests/unit/shuffle/world.h"

#include "tests/support/check.h"

#include "base/checked.h"

#include <stdio.h>

#define REDIAL (100 * BG_MILLISECOND)

typedef struct event {
    bg_time at;
    uint64_t order;
    world_action *act;
    void *arg;
} event;

/* A note between two nodes, or news that one has of another. */
typedef struct flight {
    world_node *from, *to;
    uint64_t from_life, to_life;
    bg_writer label;
    bg_note note;
    world_body *body;
    bg_time sent_at, deadline;
    bool is_double, is_in_doubt;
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

static bool is_before(const event *a, const event *b)
{
    return a->at != b->at ? a->at < b->at : a->order < b->order;
}

void world_later(world *in, bg_time delay, world_action *act, void *arg)
{
    event added = {in->now + delay, in->num_events++, act, arg};
    size_t at = in->events.size / sizeof added;
    bg_put_raw(&in->events, &added, sizeof added);
    event *heap = (event *)in->events.data;
    for (; at && is_before(&added, &heap[(at - 1) / 2]); at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = added;
}

static event take_first(world *in)
{
    event *heap = (event *)in->events.data, first = *heap;
    in->events.size -= sizeof first;
    size_t count = in->events.size / sizeof first, at = 0;
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && is_before(&heap[child + 1], &heap[child]);
        if (!is_before(&heap[child], &heap[count]))
            break;
        heap[at] = heap[child];
    }
    heap[at] = heap[count];
    return first;
}

static void watch(const world_node *node)
{
    if (node->world->watch)
        node->world->watch(node->world, node);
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
    return &in->nodes[strtoul(name + 1, NULL, 10)];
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

static bool are_linked(const world_node *a, const world_node *b)
{
    return a->networks & b->networks;
}

static bool awaits_outcome(const flight *sent)
{
    return sender_lives(sent) && !sent->is_double;
}

static void tell_of(world_node *node, const world_node *peer)
{
    uint64_t *known = &node->known_life[peer - node->world->nodes];
    uint64_t life = peer->machine && are_linked(peer, node) ? peer->life : 0;
    if (!node->machine || node == peer || *known == life)
        return;
    if (*known)
        bg_shuffle_peer_changed(node->machine, peer->name, *known, false);
    if (life)
        bg_shuffle_peer_changed(node->machine, peer->name, life, true);
    *known = life;
}

/* A receipt can be lost as a note can. */
static void settle(world *in, void *arg)
{
    flight *sent = arg;
    if (awaits_outcome(sent) && !sent->error.status && !are_linked(sent->from, sent->to)) {
        if (in->now < sent->deadline) {
            world_later(in, REDIAL, settle, sent);
            return;
        }
        bg_error_set(&sent->error, BARGE_PEER_UNAVAILABLE, "the peer is cut off");
    }
    if (!sent->error.status && sent->to->life != sent->to_life && world_random(in, 2))
        bg_error_set(&sent->error, BARGE_DATA_LOST, "the peer has restarted");
    if (awaits_outcome(sent)) {
        bg_shuffle_settle(sent->from->machine, sent->to->name, &sent->note, sent->verdict,
                          sent->error.status ? &sent->error : NULL);
        watch(sent->from);
    }
    free_flight(sent);
}

static void deliver(flight *sent)
{
    tell_of(sent->to, sent->from);
    tell_of(sent->from, sent->to);
    bg_reader label = bg_read(bg_written(&sent->label));
    bg_note note = bg_get_note(&label);
    assert_false(label.failed);
    sent->to_life = sent->to->life;
    sent->to->control_notes += !sent->body;
    sent->verdict = bg_shuffle_receive(sent->to->machine, sent->from->name, &note, sent->body);
    if (sent->to->world->is_traced)
        print_message("%.3f %s to %s: kind %d, shuffle %04x, task %04x, index %u, number %u, stamp "
                      "%u: verdict %d\n",
                      (double)sent->to->world->now / BG_SECOND, sent->from->name, sent->to->name,
                      note.kind, (uint16_t)note.shuffle, (uint16_t)note.task, note.index,
                      (unsigned)note.number, (unsigned)note.stamp, sent->verdict);
    assert_int_not_equal(sent->verdict, BG_VERDICT_MALFORMED);
    watch(sent->to);
}

/* Half of the notes that a dead node was sending die with it. */
static void arrive(world *in, void *arg)
{
    flight *sent = arg;
    bool is_in_reach = sent->to->machine && are_linked(sent->to, sent->from);
    if (!is_in_reach && awaits_outcome(sent) && in->now < sent->deadline) {
        /* The net tries again, unless a life that has ended may have got it. */
        sent->is_in_doubt |= !sent->to->machine && world_random(in, 4) == 0;
        world_later(in, REDIAL + (in->now - sent->sent_at) / 8, arrive, sent);
        return;
    }
    if (!is_in_reach)
        bg_error_set(&sent->error, BARGE_PEER_UNAVAILABLE, "the peer is down");
    else if (sent->is_in_doubt)
        bg_error_set(&sent->error, BARGE_DATA_LOST, "the peer has restarted");
    else if (sender_lives(sent) || (sent->from != sent->to && world_random(in, 2)))
        deliver(sent);
    world_later(in, world_delay(in), settle, sent);
}

static void send_note(void *owner, const char *peer, const bg_note *note, void *body,
                      bg_time deadline)
{
    world_node *from = owner;
    world *in = from->world;
    from->control_notes += !body;
    int copies = world_random(in, 100) < in->doubling ? 2 : 1;
    for (int i = 0; i < copies; i++) {
        flight *sent = make_flight(from, node_named(in, peer), note, body);
        sent->sent_at = in->now;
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

static void tick(world *in, void *arg)
{
    world_node *node = arg;
    if (!node->machine || node->wake_at > in->now)
        return;
    node->wake_at = BG_NEVER;
    bg_shuffle_tick(node->machine);
    watch(node);
}

static void wake(void *owner, bg_time at)
{
    world_node *node = owner;
    node->wake_at = at;
    world_later(node->world, bg_max(at, node->world->now) - node->world->now, tick, node);
}

static const char *peer_at(void *owner, size_t index)
{
    const world_node *node = owner;
    const world *in = node->world;
    if (index + 1 >= in->num_nodes)
        return NULL;
    size_t step = 1 + (node->first_peer + index) % (in->num_nodes - 1);
    return in->nodes[((size_t)(node - in->nodes) + step) % in->num_nodes].name;
}

static bool is_first_release(void *owner, const char *peer)
{
    (void)owner;
    (void)peer;
    return false;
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
    BG_EACH (other, in->nodes, in->is_quiet ? 0 : in->num_nodes) {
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
                            .is_first_release = is_first_release,
                            .send = send_note,
                            .recall = recall,
                            .serve = serve,
                            .retain = retain,
                            .release = world_body_release,
                            .rows = rows,
                            .device = device,
                            .batch_limit = batch_limit};
    node->life = test_random(&node->world->seed) | 1;
    node->wake_at = BG_NEVER;
    memset(node->known_life, 0, node->world->num_nodes * sizeof *node->known_life);
    node->machine = bg_shuffle_node_create(node->name, node->life, &host);
    spread_news(node);
}

void world_kill(world_node *node)
{
    if (node->world->is_traced)
        print_message("%s dies\n", node->name);
    bg_shuffle_node_destroy(node->machine);
    node->machine = NULL;
    spread_news(node);
}

void world_move(world_node *node, unsigned networks)
{
    node->networks = networks;
    spread_news(node);
}

void world_start(world *made, size_t num_nodes)
{
    made->num_nodes = num_nodes;
    made->nodes = bg_alloc(num_nodes, sizeof *made->nodes);
    BG_EACH (node, made->nodes, num_nodes) {
        *node = (world_node){.world = made,
                             .networks = 1,
                             .first_peer = world_random(made, num_nodes),
                             .known_life = bg_alloc(num_nodes, sizeof *node->known_life)};
        snprintf(node->name, sizeof node->name, "n%u", (uint16_t)(node - made->nodes));
    }
    BG_EACH (node, made->nodes, num_nodes)
        world_revive(node);
}

void world_run(world *in, bg_time end)
{
    while (in->events.size && ((const event *)in->events.data)->at < end) {
        event next = take_first(in);
        in->now = next.at;
        next.act(in, next.arg);
    }
}

void world_finish(world *in)
{
    BG_EACH (node, in->nodes, in->num_nodes)
        if (node->machine)
            world_kill(node);
    world_run(in, BG_NEVER);
    assert_int_equal(in->num_bodies, 0);
    BG_EACH (node, in->nodes, in->num_nodes)
        free(node->known_life);
    free(in->nodes);
    bg_writer_free(&in->events);
}
