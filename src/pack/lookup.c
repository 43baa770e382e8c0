/* Finding a table's fields by name and by position. A few searches just walk the schema. After
 * those the table gets an index, so that visiting every column of a wide one takes linear time. */
#include "pack/table.h"

#include "base/memory.h"

#define SHORT_WALK 32
#define WALKS_BEFORE_INDEX 16

struct bg_table_index {
    bg_map by_name;
    uint32_t *children; /* field after field, the children of each */
    uint32_t first_child[]; /* where each field's start in `children` */
};

static bg_table_index *build_index(const bg_schema *schema)
{
    bg_table_index *index = bg_alloc(1, sizeof *index + schema->num_fields * sizeof(uint32_t) * 2);
    index->children = index->first_child + schema->num_fields;
    uint32_t count = 0;
    for (uint32_t field = 0; field < schema->num_fields; field++) {
        index->first_child[field] = count;
        BG_EACH_CHILD (child, schema, field)
            index->children[count++] = child;
    }
    bg_schema_index_names(schema, &index->by_name);
    return index;
}

void bg_table_index_free(bg_table_index *index)
{
    if (index)
        bg_map_clear(&index->by_name, NULL);
    free(index);
}

/* NULL if the caller should walk. Exactly one thread finds the count at WALKS_BEFORE_INDEX, so the
 * index is built once without a lock. */
static const bg_table_index *index_for_walk(const barge_table *table, uint32_t steps)
{
    if (steps <= SHORT_WALK)
        return NULL;
    barge_table *cache = (barge_table *)table;
    bg_table_index *index = atomic_load(&cache->index);
    if (!index && atomic_fetch_add(&cache->long_walks, 1) == WALKS_BEFORE_INDEX) {
        index = build_index(&table->manifest.schema);
        atomic_store(&cache->index, index);
    }
    return index;
}

barge_status bg_table_find(const barge_table *table, const char *name, uint32_t *field,
                           barge_error *err)
{
    const bg_schema *schema = &table->manifest.schema;
    const bg_table_index *index = index_for_walk(table, schema->fields[0].num_children);
    return index ? bg_schema_find_indexed(schema, &index->by_name, name, field, err)
                 : bg_schema_find(schema, name, field, err);
}

uint32_t bg_table_child(const barge_table *table, uint32_t parent, uint32_t position)
{
    const bg_field *fields = table->manifest.schema.fields;
    if (parent == 0)
        return table->columns[position];
    uint32_t child = parent + 1;
    if (fields[parent].end == child + fields[parent].num_children)
        return child + position;
    const bg_table_index *index = index_for_walk(table, position);
    if (index)
        return index->children[index->first_child[parent] + position];
    for (; position; position--)
        child = fields[child].end;
    return child;
}
