#include "base/map.h"

#include "base/checksum.h"
#include "base/memory.h"

typedef struct bg_map_entry {
    struct bg_map_entry *next;
    void *value;
    uint32_t hash, key_size;
    uint8_t key[];
} entry;

/* The big maps are keyed by ids that count up, and are used in that order. Neighbouring ids get
 * neighbouring buckets, or each use would miss the cache once the map has outgrown it. */
static uint32_t hash_of(bg_bytes key)
{
    if (key.size != sizeof(uint64_t))
        return (uint32_t)bg_checksum(key.data, key.size);
    return (uint32_t)bg_checksum(key.data + 1, key.size - 1) + key.data[0];
}

/* The pointer that leads to the key's entry, or the NULL that ends its bucket. */
static entry **slot_of(const bg_map *map, bg_bytes key, uint32_t hash)
{
    entry **slot = &map->buckets[hash & (map->num_buckets - 1)];
    for (; *slot; slot = &(*slot)->next)
        if ((*slot)->hash == hash &&
            bg_bytes_equal(key, bg_bytes_at((*slot)->key, (*slot)->key_size)))
            break;
    return slot;
}

/* A map that cannot be resized is only slower. */
static void resize(bg_map *map, size_t num_buckets)
{
    entry **buckets = map->buckets ? bg_try_alloc(num_buckets, sizeof(entry *), NULL)
                                   : bg_alloc(num_buckets, sizeof(entry *));
    if (!buckets)
        return;
    for (size_t i = 0; i < map->num_buckets; i++) {
        for (entry *moved = map->buckets[i], *next; moved; moved = next) {
            next = moved->next;
            moved->next = buckets[moved->hash & (num_buckets - 1)];
            buckets[moved->hash & (num_buckets - 1)] = moved;
        }
    }
    free(map->buckets);
    map->buckets = buckets;
    map->num_buckets = num_buckets;
}

void *bg_map_get(const bg_map *map, bg_bytes key)
{
    entry *found = map->count ? *slot_of(map, key, hash_of(key)) : NULL;
    return found ? found->value : NULL;
}

static barge_status put(bg_map *map, bg_bytes key, void *value, bool may_fail, barge_error *err)
{
    BG_ASSERT(value != NULL && key.size <= UINT32_MAX);
    /* Half full at most: in a big map, each wrong entry in a bucket is a miss of the cache. */
    if (map->count >= map->num_buckets / 2)
        resize(map, map->num_buckets ? map->num_buckets * 2 : 16);
    uint32_t hash = hash_of(key);
    entry **slot = slot_of(map, key, hash);
    if (!*slot) {
        size_t size = sizeof(entry) + key.size;
        *slot = may_fail ? bg_try_alloc(1, size, err) : bg_alloc(1, size);
        if (!*slot)
            return BARGE_NO_SPACE;
        (*slot)->hash = hash;
        (*slot)->key_size = (uint32_t)key.size;
        if (key.size)
            memcpy((*slot)->key, key.data, key.size);
        map->count++;
    }
    (*slot)->value = value;
    return BARGE_OK;
}

void bg_map_put(bg_map *map, bg_bytes key, void *value)
{
    put(map, key, value, false, NULL);
}

barge_status bg_map_try_put(bg_map *map, bg_bytes key, void *value, barge_error *err)
{
    return put(map, key, value, true, err);
}

void *bg_map_remove(bg_map *map, bg_bytes key)
{
    entry **slot = map->count ? slot_of(map, key, hash_of(key)) : NULL;
    if (!slot || !*slot)
        return NULL;
    entry *removed = *slot;
    void *value = removed->value;
    *slot = removed->next;
    free(removed);
    if (--map->count < map->num_buckets / 8 && map->num_buckets > 1024)
        resize(map, map->num_buckets / 2);
    return value;
}

void bg_map_clear(bg_map *map, void (*release)(void *value))
{
    bg_map old = *map;
    *map = (bg_map){0};
    for (size_t i = 0; i < old.num_buckets; i++) {
        for (entry *gone = old.buckets[i], *next; gone; gone = next) {
            next = gone->next;
            if (release)
                release(gone->value);
            free(gone);
        }
    }
    free(old.buckets);
}
