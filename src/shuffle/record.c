/* The life of a node's record of one shuffle. */
#include "shuffle/state.h"

bg_record *bg_record_find(const bg_shuffle_node *node, uint64_t id)
{
    return bg_map_get(&node->by_id, BG_KEY(id));
}

uint32_t bg_record_index(const bg_record *record, const char *peer)
{
    for (uint32_t i = 0; i < record->spec.nodes.count; i++)
        if (strcmp(record->nodes[i], peer) == 0)
            return i;
    return BG_NO_NODE;
}

static void tell_count(const bg_shuffle_node *node)
{
    if (node->host.counted)
        node->host.counted(node->host.owner, node->records.count);
}

bg_record *bg_record_add(bg_shuffle_node *node, const bg_shuffle_spec *spec)
{
    bg_record *record = BG_NEW(bg_record);
    bg_put_shuffle_spec(&record->encoded, spec);
    bg_reader in = bg_read(bg_written(&record->encoded));
    record->spec = bg_get_shuffle_spec(&in);
    BG_ASSERT(!in.failed && spec->nodes.count);
    record->nodes = bg_text_list_items(record->spec.nodes);
    record->self = bg_record_index(record, node->name);
    record->expires = bg_node_after(node, spec->ttl);
    record->is_lost = bg_alloc(spec->nodes.count, sizeof *record->is_lost);
    record->first_lost = BG_NO_NODE;
    bg_list_append(&node->records, &record->link);
    tell_count(node);
    bg_map_put(&node->by_name, bg_text_bytes(spec->name), record);
    bg_map_put(&node->by_id, BG_KEY(spec->id), record);
    bg_node_review_by(node, record->expires);
    return record;
}

void bg_group_free(bg_shuffle_node *node, bg_group *group)
{
    node->stats.pieces -= group->num_pieces;
    node->stats.bookkeeping -= sizeof *group + group->num_pieces * sizeof *group->pieces;
    for (uint32_t i = 0; i < group->num_pieces; i++)
        node->stats.bytes -= group->pieces[i].bytes;
    bg_list_remove(&group->link);
    node->host.release(group->body);
    free(group);
}

static void free_share(bg_shuffle_node *node, bg_record *record)
{
    for (uint32_t map = 0; record->maps && map < record->spec.maps; map++)
        BG_LIST_EACH (group, &record->maps[map].groups, bg_group, link)
            bg_group_free(node, group);
    free(record->maps);
    record->maps = NULL;
    record->num_won = 0;
}

void bg_record_free(bg_shuffle_node *node, bg_record *record)
{
    bg_list_remove(&record->link);
    tell_count(node);
    bg_map_remove(&node->by_name, bg_text_bytes(record->spec.name));
    bg_map_remove(&node->by_id, BG_KEY(record->spec.id));
    BG_LIST_EACH (question, &record->questions, bg_held_question, link)
        bg_held_question_free(record, question);
    bg_map_clear(&record->questions_by_task, NULL);
    free_share(node, record);
    bg_writer_free(&record->encoded);
    free((void *)record->nodes);
    free(record->is_lost);
    free(record->decisions);
    free(record->sizes);
    free(record->has_accepted);
    free(record);
}

void bg_record_note_drop(bg_shuffle_node *node, uint64_t id)
{
    node->dropped[node->num_dropped++ % BG_REMEMBERED_DROPS] = id;
}

bg_verdict bg_record_absence(const bg_shuffle_node *node, uint64_t id)
{
    for (size_t i = 0; i < bg_min(node->num_dropped, BG_REMEMBERED_DROPS); i++)
        if (node->dropped[i] == id)
            return BG_VERDICT_DROPPED;
    return BG_VERDICT_UNKNOWN;
}

void bg_record_remove(bg_shuffle_node *node, bg_record *record, const barge_error *why)
{
    barge_error dropped;
    bg_fail_dropped(record->spec.name, &dropped);
    BG_LIST_EACH (question, &record->questions, bg_held_question, link)
        bg_reply_to_question(node, question->peer, &question->note, (bg_bytes){0},
                             why ? why : &dropped);
    bg_record_note_drop(node, record->spec.id);
    node->host.recall(node->host.owner, record->spec.id);
    bg_record_free(node, record);
    /* The tick fails the tasks that wait for it. */
    bg_node_wake_by(node, 0);
}

void bg_record_lose(bg_shuffle_node *node, bg_record *record, uint32_t index)
{
    if (record->is_lost[index])
        return;
    record->is_lost[index] = true;
    if (record->first_lost == BG_NO_NODE)
        record->first_lost = index;
    if (index == record->self)
        free_share(node, record);
    for (uint32_t i = 1; record->decisions && i < record->spec.nodes.count; i++)
        bg_node_tell(node, record->nodes[i],
                     &(bg_note){.kind = BG_NOTE_LOST, .shuffle = record->spec.id, .index = index});
    bg_held_questions_review(node, record);
    bg_node_wake_by(node, 0);
}
