#include "daemon/admin/largest.h"

#include "base/checked.h"
#include "base/log.h"

#include <inttypes.h>

#define MOST_NAMED 3
/* The rest of an error's message needs its space too. */
#define LONGEST_TEXT 400
/* About a hundred times what it takes to visit a table. */
#define LIFE_FOR_EACH_TABLE (BG_MILLISECOND / 50)
#define DIGITS "0123456789"

typedef enum group_kind { NAME, PREFIX, SHUFFLE, PEER, PROCESS } group_kind;

typedef struct group {
    bg_link link;
    group_kind kind;
    uint64_t weight; /* bytes, or tables for the limit on records */
    bg_bytes label; /* borrowed. A process has its id instead */
    pid_t process;
} group;

typedef struct survey {
    const bg_arena *arena;
    bg_limit limit;
    bg_map by_key; /* the groups of the kind that is being counted */
    bg_list groups;
    uint64_t num_visited;
} survey;

typedef struct answer {
    bg_time good_until;
    char text[LONGEST_TEXT + 1];
} answer;

/* The disk and the records serve all devices. */
static bool covers_all_tables(bg_limit limit)
{
    return limit == BG_LIMIT_SPILL || limit == BG_LIMIT_DISK || limit == BG_LIMIT_RECORDS;
}

static uint64_t weigh(survey *all, const bg_stored_table *table)
{
    table = bg_stored_rest(table);
    all->num_visited++;
    if (covers_all_tables(all->limit))
        return all->limit == BG_LIMIT_RECORDS ? 1 : table->size;
    bool is_here = table->block && bg_stored_device(table) == all->arena->device;
    return is_here && (table->pins || all->limit != BG_LIMIT_LEASES) ? table->size : 0;
}

/* Adds its weight to the group with this key, or starts that group. */
static group *add(survey *all, bg_bytes key, group more)
{
    group *sum = bg_map_get(&all->by_key, key);
    if (sum) {
        sum->weight += more.weight;
        return sum;
    }
    sum = bg_duplicate(&more, sizeof more);
    bg_map_put(&all->by_key, key, sum);
    bg_list_append(&all->groups, &sum->link);
    return sum;
}

/* Names belong together if they agree up to their first slash, or else up to their first digit. */
static bg_bytes family_of(const char *name)
{
    const char *slash = *name ? strchr(name + 1, '/') : NULL;
    return bg_bytes_at(name, slash ? (size_t)(slash + 1 - name) : strcspn(name, DIGITS));
}

/* It ends neither inside a character nor inside a number. */
static size_t common_prefix(bg_bytes label, const char *name)
{
    size_t size = 0;
    while (size < label.size && label.data[size] == (uint8_t)name[size])
        size++;
    while (size && (((uint8_t)name[size] & 0xc0) == 0x80 || strchr(DIGITS, name[size - 1])))
        size--;
    return size;
}

static void count_names(survey *all, const bg_names *names)
{
    BG_LIST_EACH (name, &names->filled, bg_name, link) {
        group own = {.kind = NAME, .label = bg_text_bytes(name->text)};
        BG_LIST_EACH (entry, &name->entries, bg_entry, link)
            own.weight += weigh(all, entry->table);
        if (!own.weight)
            continue;
        group *sum = add(all, family_of(name->text), own);
        if (sum->weight > own.weight) {
            sum->kind = PREFIX;
            sum->label.size = common_prefix(sum->label, name->text);
        }
    }
}

static void count_piece(void *all, const bg_shuffle_spec *shuffle, const void *table)
{
    bg_bytes label = bg_text_bytes(shuffle->name);
    add(all, label, (group){.kind = SHUFFLE, .label = label, .weight = weigh(all, table)});
}

static void count_lease(void *all, pid_t process, const bg_stored_table *table)
{
    add(all, BG_KEY(process),
        (group){.kind = PROCESS, .process = process, .weight = weigh(all, table)});
}

static void count_peers(survey *all, const bg_net *net)
{
    for (size_t i = 0; i < bg_net_num_peers(net); i++) {
        bg_peer_info peer = bg_net_peer_at(net, i);
        group own = {.kind = PEER, .label = bg_text_bytes(peer.name)};
        if (all->limit == BG_LIMIT_RECORDS) {
            own.weight = peer.transfers_waiting;
        } else if (covers_all_tables(all->limit)) {
            own.weight = bg_net_bytes_waiting(net, i);
            all->num_visited += peer.transfers_waiting;
        } else {
            const bg_account *account = bg_account_find(all->arena, peer.name);
            own.weight = account ? account->bytes : 0;
        }
        add(all, own.label, own);
    }
}

static void count_all(survey *all, const bg_largest *largest)
{
    const bg_service *service = largest->sessions->service;
    if (service->net)
        count_peers(all, service->net);
    bg_map_clear(&all->by_key, NULL);
    if (all->limit == BG_LIMIT_PEERS)
        return;
    count_names(all, &service->names);
    bg_map_clear(&all->by_key, NULL);
    if (largest->shuffler->node)
        bg_shuffle_visit_bodies(largest->shuffler->node, count_piece, all);
    bg_map_clear(&all->by_key, NULL);
    bg_holders_visit_leases(&largest->sessions->holders, count_lease, all);
    bg_map_clear(&all->by_key, NULL);
}

static void put_group(bg_writer *out, const group *each, bg_limit limit)
{
    static const char *const nouns[] = {[NAME] = "the name",
                                        [PREFIX] = "names that start with",
                                        [SHUFFLE] = "the shuffle",
                                        [PEER] = "tables that wait for"};
    if (each->kind == PROCESS) {
        bg_put_format(out, "the leases of process %d", (int)each->process);
    } else if (each->kind == PREFIX && !each->label.size) {
        bg_put_format(out, "names that start with a digit");
    } else {
        BG_SCOPED(bg_free_at) char *label = bg_duplicate(each->label.data, each->label.size);
        bg_put_format(out, "%s %s", nouns[each->kind], bg_quote(label).text);
    }
    if (limit == BG_LIMIT_RECORDS)
        bg_put_format(out, " (%" PRIu64 " tables)", each->weight);
    else
        bg_put_format(out, " (%s)", bg_size_text(each->weight).text);
}

/* NULL if none has any weight. */
static group *find_heaviest(const survey *all)
{
    group *heaviest = NULL;
    BG_LIST_EACH (each, &all->groups, group, link)
        if (each->weight > (heaviest ? heaviest->weight : 0))
            heaviest = each;
    return heaviest;
}

static void name_heaviest(const survey *all, answer *found)
{
    BG_SCOPED(bg_writer_free) bg_writer text = {0};
    group *next;
    for (int count = 0; count < MOST_NAMED && (next = find_heaviest(all)); count++) {
        bg_put_format(&text, "%s", count ? ", " : "");
        put_group(&text, next, all->limit);
        next->weight = 0;
        if (text.size <= LONGEST_TEXT)
            memcpy(found->text, text.data, text.size + 1);
    }
}

const char *bg_largest_text(bg_largest *largest, const bg_arena *arena, bg_limit limit)
{
    uintptr_t key[] = {(uintptr_t)arena, limit};
    answer *found = bg_map_get(&largest->answers, BG_KEY(key));
    if (!found)
        bg_map_put(&largest->answers, BG_KEY(key), found = BG_NEW(answer));
    if (bg_now() < found->good_until)
        return found->text;
    survey all = {.arena = arena, .limit = limit};
    count_all(&all, largest);
    *found = (answer){.good_until = bg_after((bg_time)all.num_visited * LIFE_FOR_EACH_TABLE)};
    name_heaviest(&all, found);
    BG_LIST_EACH (each, &all.groups, group, link)
        free(each);
    bg_log(BG_LOG_DEBUG, "tables_weighed", "%" PRIu64 " of them", all.num_visited);
    return found->text;
}

void bg_largest_clear(bg_largest *largest)
{
    bg_map_clear(&largest->answers, free);
}
