#include "wire/shuffle.h"

#include "base/checked.h"
#include "base/map.h"
#include "base/memory.h"

const char **bg_text_list_items(bg_text_list list)
{
    const char **items = (const char **)bg_alloc((size_t)list.count + 1, sizeof *items);
    for (uint32_t i = 0; i < list.count; i++)
        items[i] = bg_get_text(&list.texts);
    return items;
}

bg_text_list bg_text_list_of(const bg_writer *texts, size_t count)
{
    return (bg_text_list){(uint32_t)count, bg_read(bg_written(texts))};
}

static void put_list(bg_writer *out, bg_text_list list)
{
    bg_put_u32(out, list.count);
    for (uint32_t i = 0; i < list.count; i++)
        bg_put_text(out, bg_get_text(&list.texts));
}

void bg_put_shuffle_spec(bg_writer *out, const bg_shuffle_spec *spec)
{
    bg_put_u64(out, spec->id);
    bg_put_text(out, spec->name);
    bg_put_u32(out, spec->partitions);
    bg_put_u32(out, spec->maps);
    bg_put_u64(out, spec->ttl);
    bg_put_u8(out, (uint8_t)spec->hash);
    put_list(out, spec->keys);
    bg_put_bytes(out, spec->schema);
    put_list(out, spec->nodes);
    bg_put_bytes(out, spec->owners);
}

static bool names_differ(bg_text_list names)
{
    bg_map seen = {0};
    for (uint32_t i = 0; i < names.count; i++) {
        bg_bytes name = bg_text_bytes(bg_get_text(&names.texts));
        if (name.size)
            bg_map_put(&seen, name, &seen);
    }
    bool differ = seen.count == names.count;
    bg_map_clear(&seen, NULL);
    return differ;
}

static bool has_sound_owners(const bg_shuffle_spec *spec)
{
    bg_reader owners = bg_read(spec->owners);
    if (spec->nodes.count > BG_MAX_SHUFFLE_NODES || (spec->nodes.count && !owners.left) ||
        owners.left % sizeof(uint32_t))
        return false;
    while (owners.left)
        if (bg_get_u32(&owners) >= spec->nodes.count)
            return false;
    return names_differ(spec->nodes);
}

bg_shuffle_spec bg_get_shuffle_spec(bg_reader *in)
{
    bg_shuffle_spec spec = {bg_get_u64(in)};
    spec.name = bg_get_text(in);
    spec.partitions = bg_get_u32(in);
    spec.maps = bg_get_u32(in);
    spec.ttl = bg_get_u64(in);
    uint8_t hash = bg_get_u8(in);
    spec.hash = hash ? BARGE_HASH_CUDF : BARGE_HASH_SPARK;
    spec.keys = bg_get_text_list(in);
    spec.schema = bg_get_bytes(in);
    spec.nodes = bg_get_text_list(in);
    spec.owners = bg_get_bytes(in);
    if (in->failed || bg_check_name(spec.name, NULL) != BARGE_OK || hash > BARGE_HASH_CUDF ||
        spec.partitions == 0 || spec.partitions > BARGE_MAX_SHUFFLE_PARTITIONS || spec.maps == 0 ||
        spec.maps > BARGE_MAX_SHUFFLE_MAPS || !has_sound_owners(&spec))
        in->failed = true;
    return spec;
}

uint32_t bg_shuffle_owner(const bg_shuffle_spec *spec, uint32_t partition)
{
    uint32_t node;
    size_t place = partition % (spec->owners.size / sizeof node);
    memcpy(&node, spec->owners.data + place * sizeof node, sizeof node);
    return node;
}

void bg_put_shuffle_piece(bg_writer *out, bg_shuffle_piece piece)
{
    bg_put_u32(out, piece.partition);
    bg_put_u64(out, piece.rows);
    bg_put_u64(out, piece.bytes);
}

bg_shuffle_piece bg_get_shuffle_piece(bg_reader *in)
{
    bg_shuffle_piece piece = {bg_get_u32(in)};
    piece.rows = bg_get_u64(in);
    piece.bytes = bg_get_u64(in);
    return piece;
}

bool bg_shuffle_pieces_check(bg_bytes pieces, uint32_t partitions, uint64_t *rows)
{
    *rows = 0;
    uint32_t least = 0;
    for (bg_reader in = bg_read(pieces); in.left;) {
        bg_shuffle_piece piece = bg_get_shuffle_piece(&in);
        if (in.failed || piece.partition < least || piece.partition >= partitions ||
            piece.rows == 0 || !bg_add(*rows, piece.rows, rows))
            return false;
        least = piece.partition + 1;
    }
    return true;
}

void bg_put_note(bg_writer *out, const bg_note *note)
{
    bg_put_u8(out, BG_SHUFFLE_VERSION);
    bg_put_u8(out, (uint8_t)note->kind);
    bg_put_u64(out, note->shuffle);
    bg_put_u64(out, note->task);
    bg_put_u32(out, note->index);
    bg_put_u64(out, note->number);
    bg_put_u64(out, note->max_bytes);
    bg_put_u64(out, note->timeout);
    bg_put_bytes(out, note->payload);
}

bg_note bg_get_note(bg_reader *in)
{
    uint8_t version = bg_get_u8(in), kind = bg_get_u8(in);
    if (version != BG_SHUFFLE_VERSION || kind < BG_NOTE_JOIN || kind > BG_NOTE_FORGET)
        in->failed = true;
    bg_note note = {in->failed ? BG_NOTE_FORGET : (bg_note_kind)kind};
    note.shuffle = bg_get_u64(in);
    note.task = bg_get_u64(in);
    note.index = bg_get_u32(in);
    note.number = bg_get_u64(in);
    note.max_bytes = bg_get_u64(in);
    note.timeout = bg_get_u64(in);
    note.payload = bg_get_bytes(in);
    return note;
}

void bg_put_shuffle_request(bg_writer *out, const bg_shuffle_request *request)
{
    bg_put_u64(out, request->timeout);
    bg_put_u64(out, request->target);
    bg_put_u32(out, request->index);
    bg_put_u64(out, request->first_row);
    bg_put_u64(out, request->bytes);
    bg_put_placement(out, &request->placement);
}

bg_shuffle_request bg_get_shuffle_request(bg_reader *in)
{
    bg_shuffle_request request = {bg_get_u64(in)};
    request.target = bg_get_u64(in);
    request.index = bg_get_u32(in);
    request.first_row = bg_get_u64(in);
    request.bytes = bg_get_u64(in);
    request.placement = bg_get_placement(in);
    return request;
}

void bg_put_shuffle_group(bg_writer *out, const bg_shuffle_group *group)
{
    bg_put_u32(out, group->node);
    bg_put_u64(out, group->lease);
    bg_put_bytes(out, group->manifest);
    bg_put_bytes(out, group->pieces);
}

bg_shuffle_group bg_get_shuffle_group(bg_reader *in)
{
    bg_shuffle_group group = {bg_get_u32(in)};
    group.lease = bg_get_u64(in);
    group.manifest = bg_get_bytes(in);
    group.pieces = bg_get_bytes(in);
    return group;
}
