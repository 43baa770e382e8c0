#include "store/join.h"

#include "base/checked.h"
#include "pack/apart.h"
#include "pack/slice.h"
#include "recast/recast.h"

#include <barge/arrow_abi.h>

/* What a merge takes for each value beside its bytes, roughly: its places in a hash table, in a map
 * and in a plan. */
#define VALUE_WEIGHT 128

/* Where a slice has one of the join's dictionaries. */
typedef struct bg_dictionary_use {
    uint32_t field; /* in the manifest of the whole table */
    uint32_t part;
} bg_dictionary_use;

/* The distinct dictionaries of one field. */
typedef struct field_survey {
    uint32_t field;
    bool is_ordered; /* itself, or a dictionary in its values */
    uint64_t count, weight;
} field_survey;

typedef struct survey {
    bg_join *join;
    bg_schema schema;
    field_survey *fields;
    bg_writer parts;
    bg_map known; /* one more than the number of each part */
    bool has_ended; /* the batch */
} survey;

static uint64_t weight_of_values(const bg_manifest *manifest, uint32_t field)
{
    uint64_t values = 0;
    for (uint32_t below = field; below < manifest->schema.fields[field].end; below++)
        if (manifest->schema.fields[below].layout == BG_LAYOUT_DICTIONARY)
            values += bg_min(manifest->nodes[below + 1].length, UINT32_MAX);
    return values * VALUE_WEIGHT;
}

static bool has_order(const bg_schema *schema, uint32_t field)
{
    BG_EACH (below, schema->fields + field, schema->fields[field].end - field)
        if (below->flags & ARROW_FLAG_DICTIONARY_ORDERED)
            return true;
    return false;
}

/* The same for equal dictionaries. */
static bg_part locate(bg_stored_table *whole, uint32_t field)
{
    bg_part part = {.dictionary = bg_dictionary_extent(&whole->manifest, field)};
    if (part.dictionary.size)
        part.table = bg_stored_find_dictionary(whole, &part.dictionary.offset);
    return part;
}

/* The first slice's dictionaries are the first parts. */
static bool changes_order(const survey *s, bg_stored_table *whole, const uint32_t *origins)
{
    const bg_part *first = (const bg_part *)s->parts.data;
    for (uint32_t i = 0; first && i < s->join->num_fields; i++) {
        if (!s->fields[i].is_ordered)
            continue;
        bg_part part = locate(whole, origins[s->fields[i].field]);
        if (part.table != first[i].table || part.dictionary.offset != first[i].dictionary.offset)
            return true;
    }
    return false;
}

static barge_status find_part(survey *s, bg_stored_table *whole, field_survey *field,
                              bg_dictionary_use *use, barge_error *err)
{
    bg_part part = locate(whole, use->field);
    /* Values that take no bytes are all alike. */
    uint64_t key[] = {field->field, (uintptr_t)part.table, part.dictionary.offset};
    uintptr_t number = (uintptr_t)bg_map_get(&s->known, BG_KEY(key));
    if (!number) {
        BG_TRY(bg_writer_reserve(&s->parts, sizeof part, err));
        bg_put_raw(&s->parts, &part, sizeof part);
        number = s->parts.size / sizeof part;
        BG_TRY(bg_map_try_put(&s->known, BG_KEY(key), (void *)number, err));
        field->count++;
        field->weight += part.dictionary.size + weight_of_values(&whole->manifest, use->field);
    }
    use->part = (uint32_t)number - 1;
    return BARGE_OK;
}

static barge_status survey_slice(survey *s, bg_part *slice, bg_dictionary_use *uses,
                                 barge_error *err)
{
    BG_SCOPED(bg_schema_builder_free) bg_schema_builder chosen = {0};
    BG_SCOPED(bg_free_at) uint32_t *origins = NULL;
    BG_TRY(bg_schema_select(&slice->whole->manifest.schema, slice->selection.columns,
                            slice->selection.num_columns, &chosen, &origins, err));
    bg_schema theirs = bg_schema_built(&chosen);
    BG_TRY(bg_check_same_types(&s->schema, &theirs, err));
    s->has_ended |= s->join->max_bytes && changes_order(s, slice->whole, origins);
    if (s->has_ended) {
        slice->selection.row_stop = slice->selection.row_start;
        return BARGE_OK;
    }
    BG_EACH (field, s->fields, s->join->num_fields) {
        uses->field = origins[field->field];
        BG_TRY(find_part(s, slice->whole, field, uses++, err));
    }
    return BARGE_OK;
}

/* Of the fields that have dictionaries to merge. NULL if none has. */
static field_survey *find_heaviest(const survey *s, uint64_t *total)
{
    field_survey *heaviest = NULL;
    *total = 0;
    BG_EACH (field, s->fields, s->join->num_fields) {
        if (field->count < 2)
            continue;
        *total += field->weight;
        if (!heaviest || field->weight > heaviest->weight)
            heaviest = field;
    }
    return heaviest;
}

static barge_status prune(const survey *s, field_survey *field, barge_error *err)
{
    bg_join *join = s->join;
    if (!join->is_pruned && !(join->is_pruned = bg_try_alloc(s->schema.num_fields, 1, err)))
        return BARGE_NO_SPACE;
    bg_field *fields = (bg_field *)join->schema.fields.data;
    for (uint32_t below = field->field; below < fields[field->field].end; below++) {
        join->is_pruned[below] = fields[below].layout == BG_LAYOUT_DICTIONARY;
        if (join->is_pruned[below])
            fields[below].flags &= ~ARROW_FLAG_DICTIONARY_ORDERED;
    }
    for (size_t i = 0; i < join->num_parts; i++) {
        const bg_dictionary_use *use = &join->uses[i * join->num_fields + (field - s->fields)];
        if (use->field)
            ((bg_part *)s->parts.data)[use->part].dictionary = (bg_extent){0};
    }
    field->count = 0;
    return BARGE_OK;
}

static barge_status run_survey(survey *s, barge_error *err)
{
    bg_join *join = s->join;
    s->fields = bg_try_alloc(s->schema.num_fields, sizeof *s->fields, err);
    if (!s->fields)
        return BARGE_NO_SPACE;
    BG_EACH_DICTIONARY (field, &s->schema)
        s->fields[join->num_fields++] =
            (field_survey){.field = field, .is_ordered = has_order(&s->schema, field)};
    join->uses = bg_try_alloc(join->num_parts * join->num_fields + 1, sizeof *join->uses, err);
    if (!join->uses)
        return BARGE_NO_SPACE;
    for (size_t i = 0; i < join->num_parts; i++)
        if (!bg_part_is_empty(&join->parts[i]))
            BG_TRY(survey_slice(s, &join->parts[i], join->uses + i * join->num_fields, err));
    field_survey *heaviest;
    while ((heaviest = find_heaviest(s, &join->merge_weight)) && join->merge_weight > join->budget)
        BG_TRY(prune(s, heaviest, err));
    /* Pruning reads the dictionaries with the rows. */
    BG_EACH (slice, join->parts, join->num_parts)
        slice->table = join->is_pruned ? slice->whole : bg_stored_rest(slice->whole);
    BG_TRY(bg_writer_reserve(&s->parts, (join->num_parts + 1) * sizeof(bg_part), err));
    join->first_rows = s->parts.size / sizeof(bg_part);
    bg_put_raw(&s->parts, join->parts, join->num_parts * sizeof(bg_part));
    free(join->parts);
    join->parts = (bg_part *)BG_TAKE(s->parts.data);
    join->num_parts += join->first_rows;
    return BARGE_OK;
}

barge_status bg_join_survey(bg_join *join, barge_error *err)
{
    survey s = {.join = join, .schema = bg_schema_built(&join->schema)};
    barge_status status = run_survey(&s, err);
    bg_map_clear(&s.known, NULL);
    bg_writer_free(&s.parts);
    free(s.fields);
    return status;
}

static const uint8_t *bytes_of(const bg_part *part)
{
    if (part->dictionary_copy)
        return part->dictionary_copy->data;
    return part->dictionary.size ? part->data + part->dictionary.offset : NULL;
}

static barge_status add_slice(const bg_join *join, const bg_part *slice, bg_source *source,
                              barge_error *err)
{
    BG_TRY(bg_source_add_selected(
        source, slice->copy ? &slice->copy->manifest : &slice->table->manifest,
        slice->copy ? slice->copy->storage.data : slice->data, &slice->selection, err));
    if (!join->uses || slice->has_all_dictionaries)
        return BARGE_OK;
    bg_schema schema = bg_schema_built(&join->schema);
    const bg_dictionary_use *use =
        join->uses + (slice - join->parts - join->first_rows) * join->num_fields;
    BG_EACH_DICTIONARY (field, &schema) {
        if (!join->is_pruned || !join->is_pruned[field])
            BG_TRY(bg_source_set_dictionary(source, field, &slice->whole->manifest, use->field,
                                            bytes_of(&join->parts[use->part]), err));
        use++;
    }
    return BARGE_OK;
}

/* Of the parts before `end`. */
static barge_status describe(const bg_join *join, const bg_part *end, bg_source *source,
                             barge_error *err)
{
    bg_schema schema = bg_schema_built(&join->schema);
    BG_TRY(bg_schema_copy(&source->fields, &schema, err));
    for (const bg_part *slice = join->parts + join->first_rows; slice < end; slice++)
        if (!bg_part_is_empty(slice))
            BG_TRY(add_slice(join, slice, source, err));
    return source->num_arrays ? BARGE_OK : bg_import_nothing(source, err);
}

barge_status bg_join_describe(const bg_join *join, bg_source *source, barge_error *err)
{
    return describe(join, join->parts + join->num_parts, source, err);
}

/* Takes over `copy`, which may be NULL for no rows. */
static void replace_rows(bg_part *slice, barge_table *copy)
{
    barge_table_release(slice->copy);
    slice->copy = copy;
    slice->selection =
        (barge_selection){.has_rows = true, .row_stop = copy ? barge_table_num_rows(copy) : 0};
}

/* Reads the slice's columns into an image of the size of the whole table. Of the dictionaries it
 * gets only what pruning keeps. */
static barge_status read_image(const bg_join *join, const bg_part *slice, barge_table **image,
                               barge_error *err)
{
    BG_SCOPED(bg_writer_free) bg_writer chosen = BG_CHECKED_WRITER, bare = BG_CHECKED_WRITER;
    bg_manifest manifest = slice->table->manifest;
    if (slice->selection.columns) {
        BG_TRY(bg_manifest_project(&manifest, &slice->selection, &chosen, err));
        BG_TRY(bg_manifest_parse(bg_written(&chosen), &manifest, err));
    }
    if (join->uses) {
        BG_TRY(bg_manifest_omit_dictionaries(&manifest, join->is_pruned, &bare, err));
        manifest.bytes = bg_written(&bare);
    }
    return bg_table_read_used(manifest.bytes, slice->selection.row_start, slice->selection.row_stop,
                              bg_reading_read_to_host, slice->reading, image, err);
}

static barge_status read_slice(const bg_join *join, bg_part *slice, barge_error *err)
{
    BG_SCOPED(bg_recast_free) bg_recast rows = {.source.device = bg_host()};
    barge_table *image, *copy;
    BG_TRY(read_image(join, slice, &image, err));
    uint64_t stop = bg_min(slice->selection.row_stop, barge_table_num_rows(image));
    bg_recast_order order = {.table = image,
                             .start = bg_min(slice->selection.row_start, stop),
                             .wanted = &image->manifest.schema,
                             .is_pruned = join->is_pruned};
    order.count = stop - order.start;
    barge_status status = bg_recast_rows(&order, &rows, err);
    if (status == BARGE_OK)
        status = bg_table_pack(&rows.source, join->device, &copy, err);
    barge_table_release(image);
    if (status == BARGE_OK)
        replace_rows(slice, copy);
    return status;
}

static uint64_t weight_of_copy(const bg_join *join, const barge_table *copy)
{
    uint64_t weight = copy->storage.size;
    BG_EACH_DICTIONARY (field, &copy->manifest.schema)
        weight += join->is_pruned[field] ? weight_of_values(&copy->manifest, field) : 0;
    return weight;
}

/* Joins the slices up to `last` into one, which frees the values that they repeat. */
static barge_status fold(bg_join *join, bg_part *last, barge_error *err)
{
    BG_SCOPED(bg_source_free) bg_source source = {.device = join->device};
    barge_table *folded;
    BG_TRY(describe(join, last + 1, &source, err));
    BG_TRY(bg_table_pack(&source, join->device, &folded, err));
    for (bg_part *slice = join->parts + join->first_rows; slice <= last; slice++)
        replace_rows(slice, slice == last ? folded : NULL);
    last->has_all_dictionaries = true;
    /* The merge may have cost a dictionary its order. */
    bg_field *fields = (bg_field *)join->schema.fields.data;
    for (uint32_t field = 0; field < folded->manifest.schema.num_fields; field++)
        fields[field].flags = folded->manifest.schema.fields[field].flags;
    join->folded_weight = weight_of_copy(join, folded);
    join->loose_weight = 0;
    return BARGE_OK;
}

/* What pruned slices take is known only once they are read. */
static barge_status bound_copies(bg_join *join, bg_part *slice, barge_error *err)
{
    bool is_first = !join->loose_weight;
    join->copied_bytes += slice->copy->storage.size;
    join->loose_weight += weight_of_copy(join, slice->copy);
    if (join->max_bytes) {
        if (join->copied_bytes > join->max_bytes || join->loose_weight > join->budget)
            for (slice += is_first; slice < join->parts + join->num_parts; slice++)
                replace_rows(slice, NULL);
        return BARGE_OK;
    }
    if (join->loose_weight <= bg_max(join->budget, join->folded_weight / 4))
        return BARGE_OK;
    BG_TRY(fold(join, slice, err));
    if (slice->copy->storage.size <= join->limit)
        return BARGE_OK;
    return bg_fail(err, BARGE_NO_SPACE,
                   "no room for its rows and the dictionary values that they use: they can never "
                   "fit in %s; raise %s",
                   bg_size_text(join->limit).text,
                   bg_is_host(join->device) ? "host_memory" : "gpu_memory");
}

barge_status bg_join_read(bg_join *join, bg_part *part, barge_error *err)
{
    if (bg_part_is_empty(part))
        return BARGE_OK;
    if (part->whole) {
        BG_TRY(read_slice(join, part, err));
        return join->is_pruned ? bound_copies(join, part, err) : BARGE_OK;
    }
    BG_TRY(bg_pooled_create(join->device, part->dictionary.size, 1, &part->dictionary_copy, err));
    return bg_reading_read(part->reading, part->dictionary.offset, part->dictionary.size,
                           join->device, part->dictionary_copy->data, err);
}

uint64_t bg_join_keep_rows(bg_join *join, uint64_t most)
{
    uint64_t kept = 0;
    BG_EACH (part, join->parts, join->num_parts) {
        barge_selection *rows = &part->selection;
        rows->row_stop = rows->row_start + bg_min(rows->row_stop - rows->row_start, most - kept);
        kept += rows->row_stop - rows->row_start;
    }
    return kept;
}

void bg_join_free(bg_join *join)
{
    BG_EACH (part, join->parts, join->num_parts) {
        barge_table_release(part->copy);
        bg_pooled_free(part->dictionary_copy);
    }
    bg_schema_builder_free(&join->schema);
    free(join->parts);
    free(join->uses);
    free(join->is_pruned);
}
