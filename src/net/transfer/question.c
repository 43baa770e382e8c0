#include "net/transfer/question.h"

#include "base/checked.h"
#include "base/memory.h"

typedef struct peer_life {
    uint64_t incarnation;
    bg_time down_since;
} peer_life;

void bg_questions_free(bg_questions *all)
{
    BG_ASSERT(all->open.count == 0);
    bg_map_clear(&all->by_id, NULL);
    bg_map_clear(&all->peers, free);
}

/* SplitMix64, which gives every value once before it repeats any. */
uint64_t bg_questions_new_id(bg_questions *all)
{
    uint64_t id = 0;
    while (id == 0) {
        id = all->seed += 0x9e3779b97f4a7c15u;
        id = (id ^ id >> 30) * 0xbf58476d1ce4e5b9u;
        id = (id ^ id >> 27) * 0x94d049bb133111ebu;
        id ^= id >> 31;
    }
    return id;
}

void bg_question_open(bg_questions *all, bg_question *question)
{
    question->id = bg_questions_new_id(all);
    bg_list_append(&all->open, &question->link);
    bg_map_put(&all->by_id, BG_KEY(question->id), question);
}

void bg_question_ask(bg_questions *all, bg_question *question, const char *peer, bg_time now)
{
    char *earlier = question->peer; /* `peer` may be this very text */
    question->peer = bg_duplicate_text(peer);
    free(earlier);
    bg_time deadline = question->deadline;
    all->send(all, question, deadline == BG_NEVER ? BG_NEVER : bg_max(deadline, now) - now);
}

void bg_question_close(bg_questions *all, bg_question *question)
{
    bg_list_remove(&question->link);
    bg_map_remove(&all->by_id, BG_KEY(question->id));
    free(question->peer);
    *question = (bg_question){.deadline = question->deadline, .device = question->device};
}

bg_question *bg_question_find(const bg_questions *all, uint64_t id)
{
    return bg_map_get(&all->by_id, BG_KEY(id));
}

bg_time bg_last_moment(bg_time deadline)
{
    bg_time moment;
    return bg_add(deadline, BG_ANSWER_GRACE, &moment) ? moment : BG_NEVER;
}

bool bg_questions_peer_changed(bg_questions *all, const char *peer, uint64_t incarnation,
                               bool is_up, bg_time now)
{
    peer_life *life = bg_map_get(&all->peers, bg_text_bytes(peer));
    if (!life) {
        life = BG_NEW(peer_life);
        *life = (peer_life){.incarnation = incarnation, .down_since = BG_NEVER};
        bg_map_put(&all->peers, bg_text_bytes(peer), life);
    }
    if (is_up != (life->down_since == BG_NEVER)) {
        life->down_since = is_up ? BG_NEVER : now;
        all->num_down = is_up ? all->num_down - 1 : all->num_down + 1;
    }
    if (!is_up || incarnation == life->incarnation)
        return false;
    life->incarnation = incarnation;
    BG_LIST_EACH (question, &all->open, bg_question, link)
        if (question->peer && strcmp(question->peer, peer) == 0)
            bg_question_ask(all, question, peer, now);
    return true;
}

bg_time bg_peer_down_since(const bg_questions *all, const char *peer)
{
    const peer_life *life = all->num_down ? bg_map_get(&all->peers, bg_text_bytes(peer)) : NULL;
    return life ? life->down_since : BG_NEVER;
}

uint64_t bg_peer_incarnation(const bg_questions *all, const char *peer)
{
    const peer_life *life = bg_map_get(&all->peers, bg_text_bytes(peer));
    return life ? life->incarnation : 0;
}
