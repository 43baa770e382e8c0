/* The shuffle's codecs, and its state machine behind them. The input is a run of notes from peers.
 * Whatever they say, no body leaks, and a read is never served rows that its body lacks. */
#include "tests/fuzz/fuzz.h"

#include "base/checked.h"
#include "shuffle/node.h"
#include "wire/roster.h"

#define SHUFFLE 7
#define ATTEMPT 9
#define OWN_LIFE 1
#define PEER_LIFE 2
#define BODY_ROWS 3
/* Sizes that are valid may still be slow to fuzz. */
#define MOST_ITEMS 4096

static size_t references;
static bg_time clock_now;
static bg_writer sends; /* the notes to the peer that have not settled */

static bg_time now(void *owner)
{
    (void)owner;
    return clock_now;
}

static void wake(void *owner, bg_time at)
{
    (void)owner;
    (void)at;
}

static const char *peer_at(void *owner, size_t index)
{
    (void)owner;
    return index ? NULL : "b";
}

static bool is_first_release(void *owner, const char *peer)
{
    (void)owner;
    (void)peer;
    return false;
}

static void send_note(void *owner, const char *peer, const bg_note *note, void *body,
                      bg_time deadline)
{
    (void)owner;
    (void)body;
    (void)deadline;
    bg_writer out = {0};
    bg_put_note(&out, note);
    bg_reader in = bg_read(bg_written(&out));
    BG_ASSERT(bg_bytes_equal(bg_get_note(&in).payload, note->payload) && !in.failed && peer);
    bg_writer_free(&out);
    bg_note sent = *note;
    sent.payload = (bg_bytes){0};
    if (strcmp(peer, "b") == 0)
        bg_put_raw(&sends, &sent, sizeof sent);
}

static void settle_sends(bg_shuffle_node *node, bg_verdict verdict)
{
    BG_SCOPED(bg_writer_free) bg_writer due = sends;
    sends = (bg_writer){0};
    for (size_t at = 0; at < due.size; at += sizeof(bg_note))
        bg_shuffle_settle(node, "b", (const bg_note *)(due.data + at), verdict, NULL);
}

static void serve(void *owner, const bg_shuffle_order *order)
{
    (void)owner;
    for (size_t i = 0; i < order->num_slices; i++)
        BG_ASSERT(order->slices[i].start < order->slices[i].stop &&
                  order->slices[i].stop <= BODY_ROWS);
}

static void retain(void *body)
{
    ++*(size_t *)body;
}

static void release(void *body)
{
    --*(size_t *)body;
}

static uint64_t rows(const void *body)
{
    (void)body;
    return BODY_ROWS;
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
    return BG_MIB;
}

/* Returns false for a spec that is sound but large. */
static bool check_spec(bg_bytes bytes)
{
    bg_reader in = bg_read(bytes);
    bg_shuffle_spec spec = bg_get_shuffle_spec(&in);
    if (in.failed)
        return true;
    bg_writer again = {0};
    bg_put_shuffle_spec(&again, &spec);
    BG_ASSERT(bg_bytes_equal(bg_written(&again), (bg_bytes){bytes.data, bytes.size - in.left}));
    bg_writer_free(&again);
    BG_ASSERT(!spec.nodes.count || bg_shuffle_owner(&spec, spec.partitions - 1) < spec.nodes.count);
    return spec.partitions <= MOST_ITEMS && spec.maps <= MOST_ITEMS;
}

static void check_requests(bg_reader in)
{
    bg_get_shuffle_request(&in);
    while (in.left && !in.failed) {
        uint64_t total;
        bg_bytes pieces = bg_get_shuffle_group(&in).pieces;
        if (bg_shuffle_pieces_check(pieces, MOST_ITEMS, &total))
            BG_ASSERT(pieces.size % BG_SHUFFLE_PIECE_SIZE == 0 &&
                      total >= pieces.size / BG_SHUFFLE_PIECE_SIZE);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    bg_reader in = bg_read((bg_bytes){data, size});
    check_requests(in);
    bg_shuffle_host host = {.now = now,
                            .wake = wake,
                            .peer_at = peer_at,
                            .is_first_release = is_first_release,
                            .send = send_note,
                            .recall = wake,
                            .serve = serve,
                            .retain = retain,
                            .release = release,
                            .rows = rows,
                            .device = device,
                            .batch_limit = batch_limit};
    bg_shuffle_node *node = bg_shuffle_node_create("a", OWN_LIFE, &host);
    bg_shuffle_peer_changed(node, "b", PEER_LIFE, true);
    for (clock_now = 0; in.left; clock_now += BG_SECOND) {
        bg_note note = bg_get_note(&in);
        if (in.failed || !check_spec(note.payload))
            break;
        bg_shuffle_receive(node, "b", &note, note.payload.size ? &references : NULL);
        bg_shuffle_tick(node);
        settle_sends(node, (bg_verdict)(note.max_bytes % (BG_VERDICT_ANSWER_FOLLOWS + 1)));
    }
    bg_writer_free(&sends);
    bg_shuffle_log_losses(node);
    bg_shuffle_node_destroy(node);
    BG_ASSERT(references == 0);
    return 0;
}

static void put_spec(bg_writer *out, const char *const *nodes, size_t count)
{
    static const uint32_t owners[] = {0, 1};
    bg_writer names = {0};
    for (size_t i = 0; i < count; i++)
        bg_put_text(&names, nodes[i]);
    bg_put_shuffle_spec(out, &(bg_shuffle_spec){SHUFFLE, "job", 4, 1, 60 * BG_SECOND,
                                                .nodes = bg_text_list_of(&names, count),
                                                .owners = {(const uint8_t *)owners, count * 4}});
    bg_writer_free(&names);
}

static void emit_notes(void (*emit)(const void *, size_t), const bg_note *notes, size_t count)
{
    bg_writer out = {0};
    for (size_t i = 0; i < count; i++)
        bg_put_note(&out, &notes[i]);
    emit(out.data, out.size);
    bg_writer_free(&out);
}

/* The peer hands its share and its role to this node, which then copies them back. */
static void emit_handover(void (*emit)(const void *, size_t), bg_bytes spec, bg_bytes pieces)
{
    bg_member members[] = {{"b", PEER_LIFE, .voted = true}, {"a", OWN_LIFE, .votes = true}};
    bg_replica_set shares[] = {{1, 2, {{0, true}, {1, false}}}, {0, 1, {{1, true}}}};
    bg_writer roster = {0}, news = {0}, commit = {0}, winners = {0};
    bg_put_roster(&roster, &(bg_roster){0, 1, 1, 2, 2, members, shares});
    bg_reader in = bg_read(spec);
    bg_roster_news told = {bg_get_shuffle_spec(&in), .roster = bg_written(&roster)};
    told.spec.replicas = 2;
    bg_put_roster_news(&news, &told);
    bg_put_u64(&commit, (uint64_t)1 << 32);
    bg_put_raw(&commit, pieces.data, pieces.size);
    bg_put_winners(&winners, &(bg_winners){0});
    const bg_note notes[] = {
        {BG_NOTE_ROSTER, SHUFFLE, .payload = bg_written(&news)},
        {BG_NOTE_GROUP, SHUFFLE, ATTEMPT, .payload = pieces},
        {BG_NOTE_PROPOSE, SHUFFLE, PEER_LIFE, .payload = bg_written(&news)},
        {BG_NOTE_COPIED, SHUFFLE, PEER_LIFE, .stamp = 1},
        {BG_NOTE_SEEK, SHUFFLE},
        {BG_NOTE_WINNERS, SHUFFLE, .payload = bg_written(&winners)},
        {BG_NOTE_COMMIT, SHUFFLE, ATTEMPT, .payload = bg_written(&commit)},
        {BG_NOTE_DAMAGED, SHUFFLE, PEER_LIFE, .stamp = 1},
        {BG_NOTE_LEAVING, .number = 1, .stamp = PEER_LIFE},
        {BG_NOTE_READ, SHUFFLE, 1, 3, 0, 0, 9 * BG_SECOND},
        {BG_NOTE_VOTE, SHUFFLE, PEER_LIFE, 0, 5, .payload = bg_written(&news)},
        {BG_NOTE_DECIDED, SHUFFLE, ATTEMPT, 0, 5, .payload = bg_written(&commit)},
    };
    emit_notes(emit, notes, BG_COUNT_OF(notes));
    bg_writer all[] = {roster, news, commit, winners};
    BG_EACH (each, all, BG_COUNT_OF(all))
        bg_writer_free(each);
}

void fuzz_make_seeds(void (*emit)(const void *, size_t))
{
    bg_writer shared = {0}, own = {0}, pieces = {0}, commit = {0}, put = {0};
    put_spec(&shared, (const char *[]){"b", "a"}, 2);
    put_spec(&own, (const char *[]){"a"}, 1);
    bg_put_shuffle_piece(&pieces, &(bg_shuffle_piece){1, 1, 8});
    bg_put_shuffle_piece(&pieces, &(bg_shuffle_piece){3, 2, 16});
    const bg_note as_owner[] = {
        {BG_NOTE_ANNOUNCE, SHUFFLE, .payload = bg_written(&shared)},
        {BG_NOTE_GROUP, SHUFFLE, ATTEMPT, .payload = bg_written(&pieces)},
        {BG_NOTE_READ, SHUFFLE, 1, 3, 0, 8, 9 * BG_SECOND},
        {BG_NOTE_ABORT, SHUFFLE, ATTEMPT + 1},
        {BG_NOTE_WINNER, SHUFFLE, ATTEMPT, 0, 1},
        {BG_NOTE_FIND, SHUFFLE, 2, .payload = bg_written(&shared)},
        {BG_NOTE_LOST, SHUFFLE},
        {BG_NOTE_DROP, SHUFFLE},
    };
    emit_notes(emit, as_owner, BG_COUNT_OF(as_owner));
    emit_handover(emit, bg_written(&shared), bg_written(&pieces));

    /* The first id that a node with the life 1 makes. */
    const uint64_t created = 0x910a2dec89025cc1u;
    bg_put_u32(&commit, 1);
    bg_put_raw(&commit, pieces.data, pieces.size);
    const bg_note as_decider[] = {
        {BG_NOTE_JOIN, 0, 1, .payload = bg_written(&own)},
        {BG_NOTE_SIZES, created, 2, .timeout = 9 * BG_SECOND},
        {BG_NOTE_COMMIT, created, ATTEMPT, .payload = bg_written(&commit)},
        {BG_NOTE_FORGET, created, 2},
    };
    emit_notes(emit, as_decider, BG_COUNT_OF(as_decider));

    bg_put_shuffle_request(&put, &(bg_shuffle_request){BG_SECOND, SHUFFLE});
    bg_put_shuffle_group(&put, &(bg_shuffle_group){0, 1, bg_written(&own), bg_written(&pieces)});
    emit(put.data, put.size);
    bg_writer all[] = {shared, own, pieces, commit, put};
    for (size_t i = 0; i < BG_COUNT_OF(all); i++)
        bg_writer_free(&all[i]);
}
