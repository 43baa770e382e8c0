#include "table/metadata.h"

#include "base/map.h"

bg_pairs bg_metadata_pairs(bg_bytes metadata)
{
    bg_pairs pairs = {.reader = bg_read(metadata)};
    pairs.left = bg_get_count(&pairs.reader, 2 * sizeof(uint32_t));
    return pairs;
}

bool bg_pairs_next(bg_pairs *pairs)
{
    if (pairs->left == 0)
        return false;
    pairs->left--;
    pairs->key = bg_get_bytes(&pairs->reader);
    pairs->value = bg_get_bytes(&pairs->reader);
    return !pairs->reader.failed;
}

bool bg_pairs_find(bg_pairs *pairs, const char *key)
{
    while (bg_pairs_next(pairs))
        if (bg_bytes_equal(pairs->key, bg_text_bytes(key)))
            return true;
    return false;
}

void bg_metadata_add_pair(bg_writer *metadata, bg_bytes key, bg_bytes value)
{
    if (metadata->size == 0)
        bg_put_u32(metadata, 0);
    if (metadata->has_failed)
        return;
    ++*(uint32_t *)metadata->data;
    bg_put_bytes(metadata, key);
    bg_put_bytes(metadata, value);
}

void bg_metadata_add(bg_writer *metadata, const char *key, bg_bytes value)
{
    bg_metadata_add_pair(metadata, bg_text_bytes(key), value);
}

static void add_unreplaced(bg_bytes metadata, const bg_map *last_added, bg_writer *merged)
{
    for (bg_pairs pairs = bg_metadata_pairs(metadata); bg_pairs_next(&pairs);) {
        const void *last = bg_map_get(last_added, pairs.key);
        if (!last || last == pairs.reader.at)
            bg_metadata_add_pair(merged, pairs.key, pairs.value);
    }
}

barge_status bg_metadata_merge(bg_bytes old, bg_bytes added, bg_writer *merged, barge_error *err)
{
    /* For each added key, its last pair, which is known by the address at which it ends. */
    bg_map last_added = {0};
    barge_status status = bg_writer_reserve(merged, old.size + added.size, err);
    for (bg_pairs pairs = bg_metadata_pairs(added); status == BARGE_OK && bg_pairs_next(&pairs);)
        status = bg_map_try_put(&last_added, pairs.key, (void *)pairs.reader.at, err);
    if (status == BARGE_OK) {
        add_unreplaced(old, &last_added, merged);
        add_unreplaced(added, &last_added, merged);
    }
    bg_map_clear(&last_added, NULL);
    return status;
}
