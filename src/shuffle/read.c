/* Reading partitions from their holders, and their sizes from a voter. */
#include "shuffle/state.h"

#include <inttypes.h>

/* The members that could answer a task, the best first. */
typedef struct sources {
    uint32_t members[BG_MAX_HOLDERS];
    uint32_t count;
} sources;

static bool is_read(const bg_shuffle_task *task)
{
    return task->note.kind == BG_NOTE_READ;
}

/* This node spares a transfer, and the decider is the first to know the sizes. */
static uint32_t rank_of(const bg_shuffle_node *node, const bg_shuffle_task *task,
                        const bg_record *record, uint32_t member)
{
    uint32_t favourite = is_read(task) ? record->self : record->roster.decider;
    return 2 * bg_member_health(node, &record->roster.members[member]) + (member != favourite);
}

static void add_source(const bg_shuffle_node *node, const bg_shuffle_task *task,
                       const bg_record *record, sources *all, uint32_t member)
{
    if (all->count == BG_COUNT_OF(all->members))
        return;
    uint32_t at = all->count++, rank = rank_of(node, task, record, member);
    for (; at && rank < rank_of(node, task, record, all->members[at - 1]); at--)
        all->members[at] = all->members[at - 1];
    all->members[at] = member;
}

static const bg_replica_set *share_of(const bg_record *record, uint32_t partition)
{
    return &record->roster.shares[bg_shuffle_owner(&record->spec, partition)];
}

static sources list_sources(const bg_shuffle_node *node, const bg_shuffle_task *task,
                            const bg_record *record)
{
    sources all = {0};
    const bg_replica_set *share = share_of(record, task->note.index);
    BG_EACH (replica, share->replicas, is_read(task) ? share->count : 0u)
        if (replica->is_whole)
            add_source(node, task, record, &all, replica->member);
    for (uint32_t i = 0; !is_read(task) && i < record->roster.num_members; i++)
        if (record->roster.members[i].votes)
            add_source(node, task, record, &all, i);
    return all;
}

static barge_status check_read(const bg_shuffle_spec *spec, uint32_t partition, bg_bytes payload,
                               barge_error *err)
{
    bg_reader in = bg_read(payload);
    bg_read_selection selection = bg_get_read_selection(&in);
    if (partition >= spec->partitions)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "partition %u is out of range: the shuffle has %u partitions", partition,
                       spec->partitions);
    if (in.failed || (selection.has_maps && (selection.map_start > selection.map_stop ||
                                             selection.map_stop > spec->maps)))
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "the maps from %u up to %u are out of range: the shuffle has %u maps",
                       selection.map_start, selection.map_stop, spec->maps);
    return BARGE_OK;
}

barge_status bg_read_check(const bg_shuffle_node *node, const bg_shuffle_task *task,
                           const bg_record *record, bg_patience patience, barge_error *err)
{
    if (is_read(task)) {
        BG_TRY(check_read(&record->spec, task->note.index, bg_written(&task->payload), err));
        return bg_check_share(node, record, bg_shuffle_owner(&record->spec, task->note.index),
                              patience, err);
    }
    uint32_t best = list_sources(node, task, record).members[0];
    return bg_is_beyond(node, &record->roster.members[best], patience)
               ? bg_check_voters(node, record, patience, err)
               : BARGE_OK;
}

void bg_read_advance(bg_shuffle_node *node, bg_shuffle_task *task, bool is_due)
{
    const bg_record *record = bg_search(node, task, is_due);
    barge_error error;
    if (!record)
        return;
    if (!task->question.peer && bg_read_check(node, task, record, BG_ENDLESS_PATIENCE, &error)) {
        bg_task_fail(node, task, &error);
        return;
    }
    uint64_t stamp =
        is_read(task) ? share_of(record, task->note.index)->stamp : record->roster.version;
    if (stamp != task->note.stamp)
        task->num_refusals = 0;
    sources all = list_sources(node, task, record);
    uint32_t member = all.members[task->num_refusals % all.count];
    if (is_due || !task->question.peer || stamp != task->note.stamp ||
        strcmp(task->question.peer, record->roster.members[member].name) != 0)
        bg_task_ask_member(node, task, record, member, stamp);
}

bool bg_read_elsewhere(bg_shuffle_node *node, bg_shuffle_task *task, const char *refuser,
                       const barge_error *why)
{
    const bg_record *record = bg_record_find(node, task->note.shuffle);
    if (strcmp(refuser, task->question.peer) != 0)
        return why->status != BARGE_TIMEOUT; /* which the decider may say in a holder's place */
    if (!record || why->status != BARGE_DATA_LOST)
        return false;
    sources all = list_sources(node, task, record);
    if (++task->num_refusals >= all.count ||
        bg_member_health(node, &record->roster.members[all.members[task->num_refusals]]) >=
            BG_IS_DOWN)
        return false;
    bg_read_advance(node, task, true);
    return true;
}

void bg_shuffle_read(bg_shuffle_node *node, bg_shuffle_task *task, uint64_t shuffle,
                     uint32_t partition, const bg_read_selection *selection, uint64_t first_row,
                     uint64_t max_bytes)
{
    bg_task_begin(node, task,
                  (bg_note){.kind = BG_NOTE_READ,
                            .shuffle = shuffle,
                            .index = partition,
                            .number = first_row,
                            .max_bytes = max_bytes});
    if (selection && (selection->has_maps || selection->has_columns)) {
        task->note.needs = "a read of some maps or columns";
        bg_put_read_selection(&task->payload, selection);
    }
    bg_task_tick(node, task);
}

void bg_shuffle_sizes(bg_shuffle_node *node, bg_shuffle_task *task, uint64_t shuffle)
{
    bg_task_begin(node, task, (bg_note){.kind = BG_NOTE_SIZES, .shuffle = shuffle});
    bg_task_tick(node, task);
}

/* A read that has to wait is held only if its asker has the same holders in its roster. Then
 * whatever takes the share from this node also makes the asker go elsewhere. */
bg_verdict bg_on_read(const bg_received_note *received)
{
    bg_record *record = received->record;
    const bg_note *note = received->note;
    if (check_read(&record->spec, note->index, note->payload, NULL) != BARGE_OK)
        return BG_VERDICT_MALFORMED;
    if (!bg_holds_whole(record, bg_shuffle_owner(&record->spec, note->index)) ||
        (!bg_is_complete(record) && note->stamp != share_of(record, note->index)->stamp))
        return bg_misdirected(record);
    bg_hold_question(received->node, record, received->peer, note);
    return BG_VERDICT_TAKEN;
}

bg_verdict bg_on_sizes(const bg_received_note *received)
{
    bg_record *record = received->record;
    if (!record->voter || !record->voter->decisions.winners || !record->winners ||
        (!bg_is_complete(record) && received->note->stamp != record->roster.version))
        return bg_misdirected(record);
    bg_hold_question(received->node, record, received->peer, received->note);
    return BG_VERDICT_TAKEN;
}

bool bg_sizes_reply(bg_shuffle_node *node, const bg_record *record, const char *peer,
                    const bg_note *question)
{
    const bg_decisions *decisions = &record->voter->decisions;
    if (memcmp(decisions->winners, record->winners, record->spec.maps * sizeof(uint64_t)) != 0)
        return false;
    BG_SCOPED(bg_writer_free) bg_writer pieces = {0};
    bg_put_shuffle_sizes(&pieces, decisions->sizes, record->spec.partitions);
    bg_reply_to_question(node, peer, question, bg_written(&pieces), NULL);
    return true;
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

/* Gives the rows of all the maps that are wanted, or returns false if they cannot be counted. */
static bool gather(const bg_record *record, const bg_shuffle_order *order, gathering *batch,
                   uint64_t *rows)
{
    const bg_read_selection *wanted = &order->selection;
    uint32_t stop = wanted->has_maps ? wanted->map_stop : record->spec.maps;
    *rows = 0;
    for (uint32_t map = wanted->has_maps ? wanted->map_start : 0; map < stop; map++) {
        BG_LIST_EACH (group, &record->groups[map], bg_group, link) {
            bg_shuffle_slice slice;
            if (!find_slice(group, order->partition, &slice))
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
    uint32_t share = bg_shuffle_owner(&record->spec, question->index);
    bg_reader selection = bg_read(question->payload);
    bg_shuffle_order order = {
        .peer = peer,
        .answer = {.kind = BG_NOTE_ANSWER,
                   .shuffle = question->shuffle,
                   .task = question->task,
                   .timeout = deadline,
                   .share = share},
        .spec = &record->spec,
        .partition = question->index,
        .selection = bg_get_read_selection(&selection),
        .max_bytes =
            bg_min(question->max_bytes, node->host.batch_limit(node->host.owner, record->device)),
        .deadline = deadline,
        .device = record->device,
    };
    /* A sixteenth is left for padding. */
    gathering batch = {.rows_to_skip = question->number,
                       .bytes_left =
                           order.max_bytes ? order.max_bytes - order.max_bytes / 16 : UINT64_MAX};
    barge_error error;
    if (record->groups_held[share] != record->groups_sent[share]) {
        bg_fail_lost(record, record->self, &error);
        bg_shuffle_answer(node, peer, &order.answer, NULL, &error);
    } else if (gather(record, &order, &batch, &order.answer.number) && !batch.rows_to_skip) {
        order.slices = (const bg_shuffle_slice *)batch.slices.data;
        order.num_slices = batch.slices.size / sizeof *order.slices;
        node->host.serve(node->host.owner, &order);
    } else {
        bg_error_set(&error, BARGE_INVALID_INPUT, "partition %u has no row %" PRIu64,
                     order.partition, question->number);
        bg_reply_to_question(node, peer, question, (bg_bytes){0}, &error);
    }
    bg_writer_free(&batch.slices);
}

static void refuse(bg_shuffle_node *node, const char *peer, const bg_note *answer,
                   const barge_error *error)
{
    barge_error told = *error;
    BG_CONCERNS(&told, told.status, .node = node->name);
    bg_reply_to_question(node, peer, answer, (bg_bytes){0}, &told);
}

/* `index` marks an answer with a body, which the asker may have had no memory for. */
void bg_answer_settled(const bg_settled_note *settled)
{
    if (settled->error && settled->note->index)
        refuse(settled->node, settled->peer, settled->note, settled->error);
}

void bg_shuffle_answer(bg_shuffle_node *node, const char *peer, const bg_note *answer, void *body,
                       const barge_error *error)
{
    if (error) {
        const bg_record *record = bg_record_find(node, answer->shuffle);
        if (record && error->status == BARGE_DATA_LOST)
            bg_report_damage(node, record, answer->share);
        refuse(node, peer, answer, error);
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
