/* Creating, finding and dropping shuffles.
 *
 * Every node ranks the owners by a hash of their names and the shuffle's, so all propose the same
 * decider. That node creates the shuffle once every owner has accepted it. Where nodes know
 * different peers, or one has restarted, an owner may have the name already; the would-be decider
 * then gives up, and refers those who asked to that owner. */
#include "shuffle/state.h"

#include "base/checksum.h"

/* A join that was given no time still leaves its announcements this long. */
#define LEAST_ANNOUNCE_TIME (BG_ANSWER_GRACE / 2)

typedef struct candidate {
    const char *name;
    uint64_t rank;
    uint32_t index; /* in the proposal */
} candidate;

static int by_rank(const void *left, const void *right)
{
    const candidate *a = left, *b = right;
    return a->rank != b->rank ? (a->rank < b->rank ? -1 : 1) : strcmp(a->name, b->name);
}

static void add_candidate(bg_writer *candidates, const char *shuffle, const char *name)
{
    uint64_t both[] = {bg_checksum(shuffle, strlen(shuffle)), bg_checksum(name, strlen(name))};
    candidate added = {.name = name,
                       .rank = bg_checksum(both, sizeof both),
                       .index = (uint32_t)(candidates->size / sizeof added)};
    bg_put_raw(candidates, &added, sizeof added);
}

static void list_candidates(const bg_shuffle_node *node, const bg_shuffle_spec *proposal,
                            bg_writer *candidates)
{
    bg_text_list given = proposal->nodes;
    for (uint32_t i = 0; i < given.count; i++)
        add_candidate(candidates, proposal->name, bg_get_text(&given.texts));
    if (given.count)
        return;
    add_candidate(candidates, proposal->name, node->name);
    const char *peer;
    for (size_t i = 0; (peer = node->host.peer_at(node->host.owner, i)); i++)
        if (bg_peer_down_since(&node->questions, peer) == BG_NEVER)
            add_candidate(candidates, proposal->name, peer);
}

/* Appends the proposal with its nodes in order of rank. */
static void put_ranked(const bg_shuffle_node *node, bg_shuffle_spec proposal, bg_writer *out)
{
    BG_SCOPED(bg_writer_free) bg_writer listed = {0}, names = {0}, owners = {0};
    list_candidates(node, &proposal, &listed);
    candidate *candidates = (candidate *)listed.data;
    size_t count = listed.size / sizeof *candidates;
    qsort(candidates, count, sizeof *candidates, by_rank);
    BG_SCOPED(bg_free_at) uint32_t *place_of = bg_alloc(count, sizeof *place_of);
    if (proposal.nodes.count == 0)
        count = bg_min(count, bg_min(proposal.partitions, BG_MAX_SHUFFLE_NODES));
    for (uint32_t i = 0; i < count; i++) {
        bg_put_text(&names, candidates[i].name);
        place_of[candidates[i].index] = i;
        if (proposal.nodes.count == 0)
            bg_put_u32(&owners, i);
    }
    for (bg_reader given = bg_read(proposal.owners); given.left;)
        bg_put_u32(&owners, place_of[bg_get_u32(&given)]);
    proposal.nodes = bg_text_list_of(&names, count);
    proposal.owners = bg_written(&owners);
    bg_put_shuffle_spec(out, &proposal);
}

static bg_record *find_named(const bg_shuffle_node *node, const char *name)
{
    return bg_map_get(&node->by_name, bg_text_bytes(name));
}

void bg_join_advance(bg_shuffle_node *node, bg_shuffle_task *task)
{
    bg_reader in = bg_read(bg_written(&task->payload));
    bg_shuffle_spec proposal = bg_get_shuffle_spec(&in);
    const bg_record *record = find_named(node, proposal.name);
    /* A shuffle that is lost can be joined, so that its readers learn why and can drop it. */
    if (record && (record->is_open || record->first_lost != BG_NO_NODE)) {
        bg_task_finish(node, task, &(bg_shuffle_result){.payload = bg_written(&record->encoded)});
        return;
    }
    task->note.kind = record ? BG_NOTE_FIND : BG_NOTE_JOIN;
    task->note.shuffle = record ? record->spec.id : 0;
    bg_task_ask(node, task, record ? record->nodes[0] : bg_get_text(&proposal.nodes.texts));
}

void bg_shuffle_join(bg_shuffle_node *node, bg_shuffle_task *task, const bg_shuffle_spec *proposal)
{
    bg_task_begin(node, task, (bg_note){.kind = BG_NOTE_JOIN});
    put_ranked(node, *proposal, &task->payload);
    bg_join_advance(node, task);
}

static void take_share(bg_record *record)
{
    record->maps = bg_alloc(record->spec.maps, sizeof *record->maps);
    record->device = (barge_device){.type = BARGE_DEVICE_HOST};
}

static bg_record *create(bg_shuffle_node *node, bg_shuffle_spec spec, bg_time timeout)
{
    spec.id = bg_questions_new_id(&node->questions);
    bg_record *record = bg_record_add(node, &spec);
    take_share(record);
    record->decisions = bg_alloc(spec.maps, sizeof *record->decisions);
    record->sizes = bg_alloc(spec.partitions, sizeof *record->sizes);
    record->has_accepted = bg_alloc(spec.nodes.count, sizeof *record->has_accepted);
    record->has_accepted[0] = true;
    record->is_open = ++record->num_accepted == spec.nodes.count;
    bg_note note = {
        .kind = BG_NOTE_ANNOUNCE, .shuffle = spec.id, .payload = bg_written(&record->encoded)};
    bg_time deadline =
        bg_node_after(node, bg_min(bg_max(timeout, LEAST_ANNOUNCE_TIME), BG_NOTE_LIFE));
    for (uint32_t i = 1; i < spec.nodes.count; i++)
        node->host.send(node->host.owner, record->nodes[i], &note, NULL, deadline);
    return record;
}

bg_verdict bg_on_join(const bg_received_note *received)
{
    bg_shuffle_node *node = received->node;
    const bg_note *note = received->note;
    bg_reader in = bg_read(note->payload);
    bg_shuffle_spec proposal = bg_get_shuffle_spec(&in);
    if (in.failed || proposal.nodes.count == 0)
        return BG_VERDICT_MALFORMED;
    bg_record *record = note->shuffle ? received->record : find_named(node, proposal.name);
    if (!record && note->kind == BG_NOTE_FIND)
        return note->shuffle ? bg_record_absence(node, note->shuffle) : BG_VERDICT_UNKNOWN;
    if (!record) {
        bg_reader names = proposal.nodes.texts;
        if (note->shuffle || strcmp(bg_get_text(&names), node->name) != 0)
            return BG_VERDICT_MALFORMED;
        record = create(node, proposal, note->timeout);
    }
    bg_hold_question(node, record, received->peer, note);
    return BG_VERDICT_TAKEN;
}

void bg_join_reply(bg_shuffle_node *node, const bg_record *record, const char *peer,
                   const bg_note *question)
{
    BG_SCOPED(bg_writer_free) bg_writer results = {0};
    bg_join_answer answer = {
        .spec = record->spec, .is_open = record->is_open, .lost_node = record->first_lost};
    bg_time now = bg_node_now(node);
    if (record->expires != BG_NEVER)
        answer.spec.ttl = bg_max(record->expires, now) - now;
    bg_put_join_answer(&results, &answer);
    bg_reply_to_question(node, peer, question, bg_written(&results), NULL);
}

void bg_join_answered(bg_shuffle_node *node, bg_shuffle_task *task, bg_reader *results)
{
    bg_join_answer answer = bg_get_join_answer(results);
    bg_shuffle_spec spec = answer.spec;
    if (results->failed) {
        barge_error error;
        bg_error_set(&error, BARGE_INVALID_INPUT, "node %s sent a malformed shuffle",
                     bg_quote(task->question.peer).text);
        bg_task_fail(node, task, &error);
        return;
    }
    bg_record *record = bg_record_find(node, spec.id);
    if (!record && bg_record_absence(node, spec.id) == BG_VERDICT_DROPPED)
        bg_node_tell(node, task->question.peer,
                     &(bg_note){.kind = BG_NOTE_DROP, .shuffle = spec.id});
    else if (!record && !find_named(node, spec.name))
        record = bg_record_add(node, &spec);
    if (record) {
        record->is_open |= answer.is_open;
        if (answer.lost_node < record->spec.nodes.count)
            bg_record_lose(node, record, answer.lost_node);
        /* An earlier life of this node took a share, or created the shuffle. */
        if (record->self != BG_NO_NODE && !record->maps && (record->is_open || record->self == 0))
            bg_record_lose(node, record, record->self);
    }
    bg_join_advance(node, task);
}

bg_verdict bg_on_refer(const bg_received_note *received)
{
    bg_reader in = bg_read(received->note->payload);
    const char *peer = bg_get_text(&in);
    if (in.failed)
        return BG_VERDICT_MALFORMED;
    bg_shuffle_task *task = bg_task_find(received->node, received->note->task);
    if (task && (task->note.kind == BG_NOTE_JOIN || task->note.kind == BG_NOTE_FIND)) {
        task->note.kind = BG_NOTE_FIND;
        task->note.shuffle = 0;
        bg_task_ask(received->node, task, peer);
    }
    return BG_VERDICT_TAKEN;
}

bg_verdict bg_on_announce(const bg_received_note *received)
{
    bg_shuffle_node *node = received->node;
    bg_reader in = bg_read(received->note->payload);
    bg_shuffle_spec spec = bg_get_shuffle_spec(&in);
    if (in.failed || spec.id == 0 || spec.id != received->note->shuffle || spec.nodes.count == 0)
        return BG_VERDICT_MALFORMED;
    bg_record *record = received->record;
    if (!record && bg_record_absence(node, spec.id) == BG_VERDICT_DROPPED)
        return BG_VERDICT_DROPPED;
    if (!record && find_named(node, spec.name))
        return BG_VERDICT_CONFLICT;
    if (!record)
        record = bg_record_add(node, &spec);
    if (record->self == BG_NO_NODE || record->self == 0)
        return BG_VERDICT_MALFORMED;
    if (!record->maps && !record->is_lost[record->self])
        take_share(record);
    return BG_VERDICT_TAKEN;
}

/* Gives up a shuffle that has not opened. */
static void abandon(bg_shuffle_node *node, bg_record *record, const barge_error *why)
{
    for (uint32_t i = 1; i < record->spec.nodes.count; i++)
        bg_node_tell(node, record->nodes[i],
                     &(bg_note){.kind = BG_NOTE_DROP, .shuffle = record->spec.id});
    bg_record_remove(node, record, why);
}

static void refer_joins(bg_shuffle_node *node, bg_record *record, const char *peer)
{
    BG_SCOPED(bg_writer_free) bg_writer name = {0};
    bg_put_text(&name, peer);
    BG_LIST_EACH (question, &record->questions, bg_held_question, link) {
        bg_node_tell(node, question->peer,
                     &(bg_note){.kind = BG_NOTE_REFER,
                                .task = question->note.task,
                                .payload = bg_written(&name)});
        bg_held_question_free(record, question);
    }
}

void bg_announce_settled(bg_shuffle_node *node, bg_record *record, const char *peer,
                         bg_verdict verdict, const barge_error *error)
{
    uint32_t index = bg_record_index(record, peer);
    if (!record->decisions || index == BG_NO_NODE || record->has_accepted[index])
        return;
    if (!error && verdict == BG_VERDICT_TAKEN) {
        record->has_accepted[index] = true;
        record->is_open = ++record->num_accepted == record->spec.nodes.count;
        bg_held_questions_review(node, record);
        return;
    }
    barge_error why;
    if (error)
        why = *error;
    else
        bg_fail_verdict(node, 0, peer, BG_VERDICT_MALFORMED, &why);
    if (error ? error->status == BARGE_DATA_LOST : verdict != BG_VERDICT_MALFORMED)
        refer_joins(node, record, peer);
    bg_explain(&why, why.status, "owner %s of shuffle %s", bg_quote(peer).text,
               bg_quote(record->spec.name).text);
    abandon(node, record, &why);
}

bg_verdict bg_on_drop(const bg_received_note *received)
{
    if (received->record)
        bg_record_remove(received->node, received->record, NULL);
    else if (bg_record_absence(received->node, received->note->shuffle) != BG_VERDICT_DROPPED)
        bg_record_note_drop(received->node, received->note->shuffle);
    return BG_VERDICT_TAKEN;
}

/* Any peer may have joined, so all are told. Those that are down hear of it when they return. */
void bg_shuffle_drop(bg_shuffle_node *node, bg_shuffle_task *task, uint64_t shuffle)
{
    bg_task_begin(node, task, (bg_note){.kind = BG_NOTE_DROP, .shuffle = shuffle});
    bg_time deadline = bg_min(task->question.deadline, bg_node_after(node, BG_SHUFFLE_PATIENCE));
    const char *peer = node->name;
    for (size_t i = 0; peer; peer = node->host.peer_at(node->host.owner, i++)) {
        if (bg_peer_down_since(&node->questions, peer) != BG_NEVER) {
            bg_node_tell(node, peer, &(bg_note){.kind = BG_NOTE_DROP, .shuffle = shuffle});
            continue;
        }
        task->unsettled++;
        node->host.send(node->host.owner, peer, &task->note, NULL, deadline);
    }
    bg_node_wake_by(node, task->question.deadline);
}

void bg_drop_settled(bg_shuffle_node *node, const char *peer, const bg_note *note, bool failed)
{
    if (failed && note->task)
        bg_node_tell(node, peer, &(bg_note){.kind = BG_NOTE_DROP, .shuffle = note->shuffle});
    bg_shuffle_task *task = bg_task_find(node, note->task);
    if (task && --task->unsettled == 0)
        bg_task_finish(node, task, &(bg_shuffle_result){0});
}
