/* Creating a shuffle, or joining the one that has its name.
 *
 * All nodes propose the same decider, who creates the shuffle once every owner has accepted it.
 * Where nodes know different peers, or one has restarted, an owner may have the name already. The
 * would-be decider then gives up, and refers those who asked to that owner. */
#include "shuffle/state.h"

/* A join that was given no time still leaves its announcements this long. */
#define LEAST_ANNOUNCE_TIME (BG_ANSWER_GRACE / 2)

void bg_join_finish(bg_shuffle_node *node, bg_shuffle_task *task, const bg_record *record)
{
    const bg_roster *roster = &record->roster;
    BG_SCOPED(bg_writer_free) bg_writer holders = {0}, joined = {0};
    BG_EACH (share, roster->shares, roster->num_shares) {
        uint32_t holder = share->count ? bg_first_holder(share, true) : roster->decider;
        bg_put_text(&holders, roster->members[holder].name);
    }
    bg_put_joined_shuffle(
        &joined, &(bg_joined_shuffle){.spec = record->spec,
                                      .decider = roster->members[roster->decider].name,
                                      .holders = bg_text_list_of(&holders, roster->num_shares)});
    bg_task_finish(node, task, &(bg_shuffle_result){.payload = bg_written(&joined)});
}

static void join_existing(bg_shuffle_node *node, bg_shuffle_task *task, const bg_record *record,
                          uint64_t creator)
{
    if (!creator || creator == record->spec.creator) {
        bg_join_finish(node, task, record);
        return;
    }
    barge_error error;
    bg_fail_name_in_use(record->spec.name, record->spec.id, &error);
    bg_task_fail(node, task, &error);
}

/* A shuffle that is lost can be joined, so that its readers learn why and can drop it. */
static bool can_be_joined(const bg_record *record)
{
    return record->is_open || (record->has_gone && record->spec.replicas == 1 && !record->voter);
}

/* Whether the node that was asked may still answer. */
static bool is_worth_waiting(bg_shuffle_node *node, const bg_shuffle_task *task,
                             const bg_record *record)
{
    if (!task->question.peer)
        return false;
    if (task->note.shuffle)
        return record && record->spec.id == task->note.shuffle;
    return !bg_is_given_up(node, &(bg_member){.name = task->question.peer}, task->waiting_since);
}

/* One that the first release would ignore, or NULL. */
static const char *newer_option(const bg_shuffle_spec *spec)
{
    if (spec->replicas > 1)
        return "replicas";
    return spec->creator ? "create" : NULL;
}

static void ask_creator(bg_shuffle_node *node, bg_shuffle_task *task, bg_shuffle_spec proposal,
                        bool is_due)
{
    barge_error error;
    task->payload.size = 0;
    if (bg_put_placed(node, proposal, task->waiting_since, &task->payload, &error) != BARGE_OK) {
        bg_task_fail(node, task, &error);
        return;
    }
    bg_reader placed = bg_read(bg_written(&task->payload));
    bg_reader nodes = bg_get_shuffle_spec(&placed).nodes.texts;
    const char *creator = bg_get_text(&nodes);
    if (!is_due && task->note.kind == BG_NOTE_JOIN && task->question.peer &&
        strcmp(task->question.peer, creator) == 0)
        return;
    task->note.kind = BG_NOTE_JOIN;
    task->note.shuffle = 0;
    task->note.needs = newer_option(&proposal);
    bg_task_ask(node, task, creator);
}

void bg_join_advance(bg_shuffle_node *node, bg_shuffle_task *task, bool is_due)
{
    bg_reader in = bg_read(bg_written(&task->proposal));
    bg_shuffle_spec proposal = bg_get_spec_with_terms(&in);
    const bg_record *record = bg_record_find_named(node, proposal.name);
    if (record && can_be_joined(record)) {
        join_existing(node, task, record, proposal.creator);
    } else if (!is_due && is_worth_waiting(node, task, record)) {
        return;
    } else if (record) {
        task->note =
            (bg_note){.kind = BG_NOTE_FIND, .shuffle = record->spec.id, .task = task->note.task};
        task->payload.size = 0;
        bg_put_raw(&task->payload, record->encoded.data, record->encoded.size);
        bg_task_ask(node, task, record->roster.members[record->roster.decider].name);
    } else {
        ask_creator(node, task, proposal, is_due);
    }
}

void bg_shuffle_join(bg_shuffle_node *node, bg_shuffle_task *task, const bg_shuffle_spec *proposal)
{
    bg_task_begin(node, task, (bg_note){.kind = BG_NOTE_JOIN});
    bg_shuffle_spec own = *proposal;
    own.creator = proposal->creator ? task->question.id : 0;
    bg_put_spec_with_terms(&task->proposal, &own);
    bg_join_advance(node, task, true);
}

void bg_join_settled(const bg_settled_note *settled)
{
    bg_shuffle_task *task = bg_task_find(settled->node, settled->note->task);
    if (!task || !task->question.peer || strcmp(task->question.peer, settled->peer) != 0 ||
        settled->verdict == BG_VERDICT_TAKEN)
        return;
    barge_error error;
    if (bg_may_pass(settled) || bg_is_ending(settled->verdict)) {
        bg_task_retry(settled->node, task);
    } else {
        bg_fail_settled(settled, &error);
        bg_task_fail(settled->node, task, &error);
    }
}

static void take_announcement(bg_shuffle_node *node, bg_record *record)
{
    record->was_announced = true;
    bg_record_find_self(node, record);
    bg_record_log(node, record, BG_LOG_INFO, "shuffle_created",
                  "maps: %u; partitions: %u; nodes: %u; replicas: %u", record->spec.maps,
                  record->spec.partitions, record->spec.nodes.count, record->spec.replicas);
}

static void accept(bg_shuffle_node *node, bg_record *record, uint32_t index)
{
    record->has_accepted[index] = true;
    if (++record->num_accepted < record->spec.nodes.count)
        return;
    for (uint32_t i = 1; i < record->roster.num_members; i++)
        record->is_fixed |=
            record->spec.replicas == 1 &&
            node->host.is_first_release(node->host.owner, record->roster.members[i].name);
    bg_decider_begin(node, record);
    bg_held_questions_review(node, record);
}

static bg_record *create(bg_shuffle_node *node, bg_shuffle_spec spec, bg_time timeout)
{
    spec.id = bg_questions_new_id(&node->questions);
    bg_roster roster = bg_roster_of_spec(&spec);
    roster.members[0].life = node->life;
    bg_record *record = bg_record_add(node, &spec, 0, &roster);
    take_announcement(node, record);
    record->has_accepted = bg_alloc(spec.nodes.count, sizeof *record->has_accepted);
    bg_note note = {.kind = BG_NOTE_ANNOUNCE,
                    .shuffle = spec.id,
                    .payload = bg_written(&record->encoded),
                    .stamp = node->life,
                    .needs = newer_option(&spec)};
    bg_time deadline =
        bg_node_after(node, bg_min(bg_max(timeout, LEAST_ANNOUNCE_TIME), BG_NOTE_LIFE));
    for (uint32_t i = 1; i < spec.nodes.count; i++)
        node->host.send(node->host.owner, record->roster.members[i].name, &note, NULL, deadline);
    accept(node, record, 0);
    return record;
}

bg_verdict bg_on_join(const bg_received_note *received)
{
    bg_shuffle_node *node = received->node;
    const bg_note *note = received->note;
    bg_reader in = bg_read(note->payload);
    bg_shuffle_spec proposal = bg_get_spec_with_terms(&in);
    if (in.failed || proposal.nodes.count == 0)
        return BG_VERDICT_MALFORMED;
    bg_record *record =
        note->shuffle ? received->record : bg_record_find_named(node, proposal.name);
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

static uint32_t first_gone(const bg_roster *roster)
{
    for (uint32_t i = 0; !roster->version && i < roster->num_members; i++)
        if (roster->members[i].is_gone)
            return i;
    return BG_NO_NODE;
}

void bg_join_reply(bg_shuffle_node *node, const bg_record *record, const char *peer,
                   const bg_note *question)
{
    bool has_moved = record->roster.version && !record->has_gone;
    if (question->is_from_first_release && (record->spec.replicas > 1 || record->roster.version)) {
        barge_error error;
        bg_error_set(&error, BARGE_UNSUPPORTED,
                     "the daemon %s is too old for shuffle %s, which has %s; upgrade it",
                     bg_quote(peer).text, bg_quote(record->spec.name).text,
                     record->spec.replicas > 1 ? "replicas"
                     : has_moved               ? "moved to other nodes"
                                               : "lost a node");
        bg_reply_to_question(node, peer, question, (bg_bytes){0}, &error);
        return;
    }
    BG_SCOPED(bg_writer_free) bg_writer roster = {0}, results = {0};
    bg_put_roster(&roster, &record->roster);
    bg_put_join_answer(&results, &(bg_join_answer){.spec = bg_record_spec_now(node, record),
                                                   .is_open = record->is_open,
                                                   .lost_node = first_gone(&record->roster),
                                                   .age = bg_record_age(node, record),
                                                   .roster = bg_written(&roster)});
    bg_reply_to_question(node, peer, question, bg_written(&results), NULL);
}

static void take_answer(bg_shuffle_node *node, const bg_join_answer *answer, bg_roster *roster)
{
    const bg_shuffle_spec *spec = &answer->spec;
    bg_record *record = bg_record_find(node, spec->id);
    if (!record && !bg_record_find_named(node, spec->name))
        record = bg_record_add(node, spec, answer->age, NULL);
    if (!record || record->spec.nodes.count != spec->nodes.count ||
        !bg_bytes_equal(record->spec.owners, spec->owners) ||
        record->spec.partitions != spec->partitions)
        return;
    bg_record_adopt(node, record, roster);
    if (record->roster.version)
        return;
    record->is_open |= answer->is_open;
    bg_record_find_self(node, record);
    if (answer->lost_node < record->roster.num_members)
        bg_record_lose(node, record, record->roster.members[answer->lost_node].name, 0);
}

void bg_join_answered(bg_shuffle_node *node, bg_shuffle_task *task, bg_reader *results)
{
    bg_join_answer answer = bg_get_join_answer(results);
    BG_SCOPED(bg_roster_free) bg_roster roster = {0};
    if (results->failed ||
        (answer.roster.size && !bg_roster_decode(answer.roster, &answer.spec, &roster))) {
        barge_error error;
        bg_error_set(&error, BARGE_INVALID_INPUT, "node %s sent a malformed shuffle",
                     bg_quote(task->question.peer).text);
        bg_task_fail(node, task, &error);
        return;
    }
    uint64_t id = answer.spec.id;
    if (!bg_record_find(node, id) && bg_is_ending(bg_record_absence(node, id)))
        bg_node_tell(node, task->question.peer, &(bg_note){.kind = BG_NOTE_DROP, .shuffle = id});
    else
        take_answer(node, &answer, &roster);
    /* If that has not ended it, asking again at once might bring the same answer. */
    bg_task_retry(node, task);
    bg_join_advance(node, task, false);
}

bg_verdict bg_on_refer(const bg_received_note *received)
{
    bg_reader in = bg_read(received->note->payload);
    const char *peer = bg_get_text(&in);
    if (in.failed)
        return BG_VERDICT_MALFORMED;
    bg_shuffle_task *task = bg_task_find(received->node, received->note->task);
    if (task && (task->note.kind == BG_NOTE_JOIN || task->note.kind == BG_NOTE_FIND)) {
        task->note = (bg_note){.kind = BG_NOTE_FIND, .task = task->note.task};
        bg_task_ask(received->node, task, peer);
    }
    return BG_VERDICT_TAKEN;
}

bg_verdict bg_on_announce(const bg_received_note *received)
{
    bg_shuffle_node *node = received->node;
    bg_reader in = bg_read(received->note->payload);
    bg_shuffle_spec spec = bg_get_spec_with_terms(&in);
    if (in.failed || spec.id == 0 || spec.id != received->note->shuffle || spec.nodes.count == 0)
        return BG_VERDICT_MALFORMED;
    bg_record *record = received->record;
    if (!record && bg_is_ending(bg_record_absence(node, spec.id)))
        return BG_VERDICT_DROPPED;
    if (!record && bg_record_find_named(node, spec.name))
        return BG_VERDICT_CONFLICT;
    if (!record)
        record = bg_record_add(node, &spec, 0, NULL);
    if (record->roster.version || record->was_announced)
        return BG_VERDICT_TAKEN;
    uint32_t index = bg_roster_find(&record->roster, node->name, 0);
    if (index == BG_NO_NODE || index == 0)
        return BG_VERDICT_MALFORMED;
    record->roster.members[0].life = received->note->stamp;
    take_announcement(node, record);
    bg_check_lives(node, record, NULL);
    return BG_VERDICT_TAKEN;
}

/* Gives up a shuffle that has not opened. */
static void abandon(bg_shuffle_node *node, bg_record *record, const barge_error *why)
{
    for (uint32_t i = 1; i < record->roster.num_members; i++)
        bg_node_tell(node, record->roster.members[i].name,
                     &(bg_note){.kind = BG_NOTE_DROP, .shuffle = record->spec.id});
    bg_record_remove(node, record, BG_VERDICT_DROPPED, why);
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

/* With replicas, others take the place of an owner that dies before the shuffle opens. */
static void do_without(bg_shuffle_node *node, bg_record *record, uint32_t index)
{
    bg_record_lose(node, record, record->roster.members[index].name, 0);
    accept(node, record, index);
}

void bg_announce_settled(const bg_settled_note *settled)
{
    bg_shuffle_node *node = settled->node;
    bg_record *record = settled->record;
    if (!record || !record->has_accepted || record->num_accepted == record->spec.nodes.count)
        return;
    uint32_t index = bg_roster_find(&record->roster, settled->peer, 0);
    if (index == BG_NO_NODE || record->has_accepted[index])
        return;
    const barge_error *error = settled->error;
    if (settled->verdict == BG_VERDICT_TAKEN) {
        record->roster.members[index].life = bg_peer_incarnation(&node->questions, settled->peer);
        accept(node, record, index);
    } else if (error && error->status == BARGE_DATA_LOST && record->spec.replicas > 1) {
        do_without(node, record, index);
    } else {
        barge_error why;
        bg_fail_settled(settled, &why);
        if (error ? error->status == BARGE_DATA_LOST : settled->verdict != BG_VERDICT_MALFORMED)
            refer_joins(node, record, settled->peer);
        bg_explain(&why, why.status, "owner %s of shuffle %s", bg_quote(settled->peer).text,
                   bg_quote(record->spec.name).text);
        abandon(node, record, &why);
    }
}

bool bg_creation_review(bg_shuffle_node *node, bg_record *record)
{
    if (record->spec.replicas == 1 || record->voter)
        return true;
    for (uint32_t i = 1; record->has_accepted && !record->voter && i < record->spec.nodes.count;
         i++)
        if (!record->has_accepted[i] &&
            bg_is_given_up(node, &record->roster.members[i], record->first_heard))
            do_without(node, record, i);
    if (record->has_accepted || !bg_is_given_up(node, record->roster.members, record->first_heard))
        return true;
    /* Its creator has died, and this node has promised nothing, so the name is free again. */
    bg_record_free(node, record);
    return false;
}
