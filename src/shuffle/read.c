/* Reading partitions from their owners, and their sizes from the decider. */
#include "shuffle/state.h"

#include <inttypes.h>

static barge_status find_source(const bg_shuffle_node *node, const bg_note *note, const char **peer,
                                barge_error *err)
{
    const bg_record *record = bg_record_find(node, note->shuffle);
    if (!record)
        return bg_fail_absent(node, note->shuffle, err);
    if (note->index >= record->spec.partitions)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "partition %u is out of range: the shuffle has %u partitions", note->index,
                       record->spec.partitions);
    uint32_t index = note->kind == BG_NOTE_READ ? bg_shuffle_owner(&record->spec, note->index) : 0;
    if (record->is_lost[index])
        return bg_fail_lost(record, index, err);
    if (!record->is_open && record->first_lost != BG_NO_NODE)
        return bg_fail_lost(record, record->first_lost, err);
    *peer = record->nodes[index];
    return BARGE_OK;
}

static void ask(bg_shuffle_node *node, bg_shuffle_task *task, bg_note note)
{
    const char *peer = NULL;
    barge_error error;
    bg_task_begin(node, task, note);
    if (find_source(node, &note, &peer, &error) == BARGE_OK)
        bg_task_ask(node, task, peer);
    else
        bg_task_fail(node, task, &error);
}

void bg_shuffle_read(bg_shuffle_node *node, bg_shuffle_task *task, uint64_t shuffle,
                     uint32_t partition, uint64_t first_row, uint64_t max_bytes)
{
    ask(node, task,
        (bg_note){.kind = BG_NOTE_READ,
                  .shuffle = shuffle,
                  .index = partition,
                  .number = first_row,
                  .max_bytes = max_bytes});
}

void bg_shuffle_sizes(bg_shuffle_node *node, bg_shuffle_task *task, uint64_t shuffle)
{
    ask(node, task, (bg_note){.kind = BG_NOTE_SIZES, .shuffle = shuffle});
}

bg_verdict bg_on_read(const bg_received_note *received)
{
    bg_record *record = received->record;
    uint32_t partition = received->note->index;
    if (partition >= record->spec.partitions ||
        bg_shuffle_owner(&record->spec, partition) != record->self)
        return BG_VERDICT_MALFORMED;
    if (!record->maps)
        return BG_VERDICT_UNKNOWN;
    bg_hold_question(received->node, record, received->peer, received->note);
    return BG_VERDICT_TAKEN;
}

bg_verdict bg_on_sizes(const bg_received_note *received)
{
    if (!received->record->decisions)
        return BG_VERDICT_UNKNOWN;
    bg_hold_question(received->node, received->record, received->peer, received->note);
    return BG_VERDICT_TAKEN;
}

void bg_sizes_reply(bg_shuffle_node *node, const bg_record *record, const char *peer,
                    const bg_note *question)
{
    BG_SCOPED(bg_writer_free) bg_writer pieces = {0};
    bg_put_shuffle_sizes(&pieces, record->sizes, record->spec.partitions);
    bg_reply_to_question(node, peer, question, bg_written(&pieces), NULL);
}

static bool find_slice(const bg_group *group, uint32_t partition, bg_shuffle_slice *slice)
{
    uint32_t low = 0, high = group->num_pieces;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (group->pieces[middle].partition < partition)
            low = middle + 1;
        else
            high = middle;
    }
    if (low == group->num_pieces || group->pieces[low].partition != partition)
        return false;
    const bg_held_piece *piece = &group->pieces[low];
    *slice = (bg_shuffle_slice){.body = group->body,
                                .start = low ? piece[-1].stop : 0,
                                .stop = piece->stop,
                                .bytes = piece->bytes};
    return true;
}

/* The slices of one read, as they are gathered. */
typedef struct gathering {
    bg_writer slices;
    uint64_t rows_to_skip;
    uint64_t bytes_left; /* UINT64_MAX for no limit */
    bool is_full;
} gathering;

static uint64_t scale(uint64_t value, uint64_t part, uint64_t whole)
{
    __extension__ typedef unsigned __int128 wide;
    return (uint64_t)((wide)value * part / whole);
}

/* Takes the rows that are wanted and fit, as if all of a piece's rows had one size. */
static void add_slice(gathering *batch, bg_shuffle_slice slice)
{
    uint64_t all = slice.stop - slice.start, skipped = bg_min(batch->rows_to_skip, all);
    uint64_t rows = all - skipped;
    batch->rows_to_skip -= skipped;
    if (rows == 0 || batch->is_full)
        return;
    if (scale(slice.bytes, rows, all) > batch->bytes_left) {
        batch->is_full = true;
        rows = bg_max(scale(all, batch->bytes_left, slice.bytes), batch->slices.size == 0);
    }
    slice.start += skipped;
    slice.stop = slice.start + rows;
    slice.bytes = scale(slice.bytes, rows, all);
    if (batch->bytes_left != UINT64_MAX)
        batch->bytes_left -= bg_min(batch->bytes_left, slice.bytes);
    if (rows)
        bg_put_raw(&batch->slices, &slice, sizeof slice);
}

/* Gives the rows of the whole partition, or returns false if they cannot be counted. */
static bool gather(const bg_record *record, uint32_t partition, gathering *batch, uint64_t *rows)
{
    *rows = 0;
    for (uint32_t map = 0; map < record->spec.maps; map++) {
        BG_LIST_EACH (group, &record->maps[map].groups, bg_group, link) {
            bg_shuffle_slice slice;
            if (!find_slice(group, partition, &slice))
                continue;
            if (!bg_add(*rows, slice.stop - slice.start, rows))
                return false;
            add_slice(batch, slice);
        }
    }
    return true;
}

void bg_read_serve(bg_shuffle_node *node, const bg_record *record, const char *peer,
                   const bg_note *question, bg_time deadline)
{
    bg_shuffle_order order = {
        .peer = peer,
        .answer = {.kind = BG_NOTE_ANSWER, .shuffle = question->shuffle, .task = question->task},
        .spec = &record->spec,
        .partition = question->index,
        .max_bytes =
            bg_min(question->max_bytes, node->host.batch_limit(node->host.owner, record->device)),
        .deadline = deadline,
        .device = record->device,
    };
    /* A sixteenth is left for padding. */
    gathering batch = {.rows_to_skip = question->number,
                       .bytes_left =
                           order.max_bytes ? order.max_bytes - order.max_bytes / 16 : UINT64_MAX};
    if (gather(record, order.partition, &batch, &order.answer.number) && !batch.rows_to_skip) {
        order.slices = (const bg_shuffle_slice *)batch.slices.data;
        order.num_slices = batch.slices.size / sizeof *order.slices;
        order.answer.timeout = deadline;
        node->host.serve(node->host.owner, &order);
    } else {
        barge_error error;
        bg_error_set(&error, BARGE_INVALID_INPUT, "partition %u has no row %" PRIu64,
                     order.partition, question->number);
        bg_reply_to_question(node, peer, question, (bg_bytes){0}, &error);
    }
    bg_writer_free(&batch.slices);
}

void bg_shuffle_answer(bg_shuffle_node *node, const char *peer, const bg_note *answer, void *body,
                       const barge_error *error)
{
    if (error) {
        barge_error told = *error;
        BG_CONCERNS(&told, told.status, .node = node->name);
        bg_reply_to_question(node, peer, answer, (bg_bytes){0}, &told);
        return;
    }
    /* bg_read_serve has put the reader's deadline in `timeout`, which an answer has no other use
     * for. */
    bg_time deadline = bg_max(answer->timeout, bg_node_after(node, BG_ANSWER_GRACE));
    BG_SCOPED(bg_writer_free) bg_writer status = {0};
    bg_put_status(&status, NULL);
    bg_note note = {.kind = BG_NOTE_ANSWER,
                    .shuffle = answer->shuffle,
                    .task = answer->task,
                    .index = 1,
                    .number = answer->number,
                    .payload = bg_written(&status)};
    node->host.send(node->host.owner, peer, &note, body,
                    bg_min(deadline, bg_node_after(node, BG_NOTE_LIFE)));
}
