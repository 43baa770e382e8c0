#include "wire/shuffle.h"

#include "base/checked.h"
#include "base/map.h"

#include <inttypes.h>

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

void bg_code_shuffle_spec(bg_codec codec, bg_shuffle_spec *record)
{
    BG_CODE(codec, record->id);
    bg_code_text(codec, &record->name);
    BG_CODE(codec, record->partitions);
    BG_CODE(codec, record->maps);
    BG_CODE(codec, record->ttl);
    BG_CODE_CHOICE(codec, record->hash, BARGE_HASH_CUDF);
    bg_code_text_list(codec, &record->keys);
    bg_code_bytes(codec, &record->schema);
    bg_code_text_list(codec, &record->nodes);
    bg_code_bytes(codec, &record->owners);
    if (codec.in && !codec.in->failed)
        bg_codec_require(codec,
                         bg_check_name(record->name, NULL) == BARGE_OK && record->partitions &&
                             record->maps && record->partitions <= BARGE_MAX_SHUFFLE_PARTITIONS &&
                             record->maps <= BARGE_MAX_SHUFFLE_MAPS && has_sound_owners(record));
}

void bg_code_shuffle_terms(bg_codec codec, bg_shuffle_spec *spec)
{
    if (bg_codec_has_more(codec)) {
        BG_CODE(codec, spec->replicas);
        BG_CODE(codec, spec->creator);
    }
    spec->replicas = bg_max(spec->replicas, 1);
    bg_codec_require(codec, spec->replicas <= BARGE_MAX_SHUFFLE_REPLICAS);
}

void bg_code_spec_with_terms(bg_codec codec, bg_spec_with_terms *record)
{
    bg_code_shuffle_spec(codec, record);
    bg_code_shuffle_terms(codec, record);
}

void bg_code_joined_shuffle(bg_codec codec, bg_joined_shuffle *record)
{
    bg_code_spec_with_terms(codec, &record->spec);
    if (bg_codec_has_more(codec)) {
        bg_code_text(codec, &record->decider);
        bg_code_text_list(codec, &record->holders);
    } else {
        bg_reader nodes = record->spec.nodes.texts;
        record->decider = bg_get_text(&nodes);
        record->holders = record->spec.nodes;
    }
    bg_codec_require(codec,
                     record->holders.count && record->holders.count == record->spec.nodes.count);
}

void bg_code_read_selection(bg_codec codec, bg_read_selection *record)
{
    if (!bg_codec_has_more(codec))
        return;
    bg_code_flag(codec, &record->has_maps);
    bg_code_flag(codec, &record->has_columns);
    BG_CODE(codec, record->map_start);
    BG_CODE(codec, record->map_stop);
    bg_code_text_list(codec, &record->columns);
}

barge_status bg_fail_name_in_use(const char *name, uint64_t id, barge_error *err)
{
    return bg_fail(err, BARGE_INVALID_INPUT,
                   "the name %s is in use: a shuffle exists already, with the id %016" PRIx64
                   ". Join that one, drop it, or choose another name",
                   bg_quote(name).text, id);
}

uint32_t bg_shuffle_owner(const bg_shuffle_spec *spec, uint32_t partition)
{
    uint32_t node;
    size_t place = partition % (spec->owners.size / sizeof node);
    memcpy(&node, spec->owners.data + place * sizeof node, sizeof node);
    return node;
}

void bg_code_shuffle_piece(bg_codec codec, bg_shuffle_piece *record)
{
    BG_CODE(codec, record->partition);
    BG_CODE(codec, record->rows);
    BG_CODE(codec, record->bytes);
}

void bg_put_shuffle_sizes(bg_writer *out, const barge_partition_size *sizes, uint32_t partitions)
{
    for (uint32_t i = 0; i < partitions; i++)
        if (sizes[i].rows)
            bg_put_shuffle_piece(out, &(bg_shuffle_piece){.partition = i,
                                                          .rows = sizes[i].rows,
                                                          .bytes = sizes[i].bytes});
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

void bg_code_note(bg_codec codec, bg_note *record)
{
    uint8_t version = BG_SHUFFLE_VERSION;
    BG_CODE(codec, version);
    BG_CODE_CHOICE(codec, record->kind, BG_NOTE_WAITED);
    bg_codec_require(codec, version == BG_SHUFFLE_VERSION && record->kind >= BG_NOTE_JOIN);
    BG_CODE(codec, record->shuffle);
    BG_CODE(codec, record->task);
    BG_CODE(codec, record->index);
    BG_CODE(codec, record->number);
    BG_CODE(codec, record->max_bytes);
    BG_CODE(codec, record->timeout);
    bg_code_bytes(codec, &record->payload);
    record->is_from_first_release = !bg_codec_has_more(codec);
    if (record->is_from_first_release)
        return;
    BG_CODE(codec, record->share);
    BG_CODE(codec, record->stamp);
    BG_CODE(codec, record->life);
}

static bool is_empty_or_holds(bg_bytes numbers, uint32_t count)
{
    return numbers.size == 0 || numbers.size == count * sizeof(uint64_t);
}

void bg_code_roster_news(bg_codec codec, bg_roster_news *record)
{
    const bg_shuffle_spec *spec = &record->spec;
    bg_code_spec_with_terms(codec, &record->spec);
    BG_CODE(codec, record->age);
    bg_code_flag(codec, &record->is_open);
    bg_code_bytes(codec, &record->roster);
    bg_code_bytes(codec, &record->winners);
    bg_code_bytes(codec, &record->groups);
    bg_code_bytes(codec, &record->sizes);
    uint64_t rows;
    if (codec.in)
        bg_codec_require(codec,
                         spec->id && spec->nodes.count &&
                             is_empty_or_holds(record->winners, spec->maps) &&
                             is_empty_or_holds(record->groups, spec->nodes.count) &&
                             bg_shuffle_pieces_check(record->sizes, spec->partitions, &rows));
}

void bg_code_winners(bg_codec codec, bg_winners *record)
{
    bg_code_bytes(codec, &record->winners);
    bg_code_bytes(codec, &record->groups);
    bg_codec_require(codec, record->winners.size % BG_WINNER_SIZE == 0);
}

void bg_code_join_answer(bg_codec codec, bg_join_answer *record)
{
    bg_code_shuffle_spec(codec, &record->spec);
    bg_code_flag(codec, &record->is_open);
    BG_CODE(codec, record->lost_node);
    bg_code_shuffle_terms(codec, &record->spec);
    if (bg_codec_has_more(codec)) {
        BG_CODE(codec, record->age);
        bg_code_bytes(codec, &record->roster);
    }
    bg_codec_require(codec, record->spec.id && record->spec.nodes.count);
}

void bg_code_shuffle_request(bg_codec codec, bg_shuffle_request *record)
{
    BG_CODE(codec, record->timeout);
    BG_CODE(codec, record->target);
    BG_CODE(codec, record->index);
    BG_CODE(codec, record->first_row);
    BG_CODE(codec, record->bytes);
    bg_code_placement(codec, &record->placement);
}

void bg_code_shuffle_group(bg_codec codec, bg_shuffle_group *record)
{
    BG_CODE(codec, record->node);
    BG_CODE(codec, record->lease);
    bg_code_bytes(codec, &record->manifest);
    bg_code_bytes(codec, &record->pieces);
}
