/* Finding the table's tensor for each of the caller's, and checking that it fits. */
#include "tree/tree.h"

#include "base/memory.h"
#include "interop/column.h"
#include "interop/tensor_type.h"
#include "pack/fill.h"

#include <inttypes.h>

typedef struct matcher {
    barge_table *table;
    bg_tree found, wanted; /* the table's, and the caller's */
    bg_members members;
    bg_writer path; /* of the node that is being matched */
    /* For each member: the tensor that fills it, or NULL. Of tied targets, the last one decides. */
    DLManagedTensorVersioned **sources;
} matcher;

static void free_matcher(matcher *m)
{
    for (size_t i = 0; m->sources && i < m->members.data->num_members; i++)
        bg_tensor_delete(m->sources[i]);
    free(m->sources);
    bg_writer_free(&m->path);
    bg_members_free(&m->members);
    bg_tree_free(&m->wanted);
    bg_tree_free(&m->found);
}

static const char *noun_of(const barge_node *node)
{
    static const char *const nouns[] = {[BARGE_NODE_TUPLE] = "a list",
                                        [BARGE_NODE_LIST] = "a list",
                                        [BARGE_NODE_DICT] = "a dict",
                                        [BARGE_NODE_TENSOR] = "a tensor",
                                        [BARGE_NODE_COLUMN] = "an Arrow column",
                                        [BARGE_NODE_JAGGED] = "a jagged tensor",
                                        [BARGE_NODE_LONG_BYTES] = "a scalar"};
    return node->kind < BARGE_NODE_TUPLE ? "a scalar" : nouns[node->kind];
}

/* As in bfloat16[8, 4]. */
static void put_form(bg_writer *text, const DLTensor *tensor)
{
    bg_put_format(text, "%s", bg_dtype_name(tensor->dtype));
    if (tensor->dtype.lanes > 1)
        bg_put_format(text, "_x%u", tensor->dtype.lanes);
    bg_put_format(text, "[");
    for (int axis = 0; axis < tensor->ndim; axis++)
        bg_put_format(text, "%s%" PRId64, axis ? ", " : "", tensor->shape[axis]);
    bg_put_format(text, "]");
}

static barge_status check_form(const DLTensor *source, const DLTensor *target, barge_error *err)
{
    BG_SCOPED(bg_writer_free) bg_writer found = {0}, wanted = {0};
    put_form(&found, source);
    put_form(&wanted, target);
    if (bg_bytes_equal(bg_written(&found), bg_written(&wanted)))
        return BARGE_OK;
    return bg_fail(err, BARGE_INVALID_INPUT, "it is %s, and the table has %s",
                   (const char *)wanted.data, (const char *)found.data);
}

static barge_status match_tensor(matcher *m, const barge_node *found, const barge_node *wanted,
                                 barge_error *err)
{
    size_t index = 0;
    BG_TRY(bg_members_find(&m->members, wanted->member, &index, err));
    const bg_loan *loan = m->members.tensors[index];
    if (!loan)
        return bg_fail(err, BARGE_INVALID_INPUT, "only a DLPack tensor can be filled");
    if (!loan->is_writable)
        return bg_fail(err, BARGE_INVALID_INPUT, "it is read-only, or its library gave a copy");
    if (found->column == BARGE_ROOT)
        return bg_fail(err, BARGE_INVALID_INPUT, "its column %s was not selected",
                       bg_quote(found->member).text);
    bg_tensor_delete(BG_TAKE(m->sources[index]));
    BG_TRY(barge_column_to_dlpack(m->table, found->column, BARGE_PART_VALUES, &m->sources[index],
                                  err));
    BG_TRY(check_form(&m->sources[index]->dl_tensor, loan->tensor, err));
    return bg_fill_check(loan->tensor, err);
}

/* On failure these leave the path at the node that did not fit. */
static barge_status match(matcher *m, uint32_t found, uint32_t wanted, barge_error *err);

static barge_status match_items(matcher *m, uint32_t found, uint32_t wanted, barge_error *err)
{
    uint32_t count = m->wanted.nodes[wanted].count;
    if (count != m->found.nodes[found].count)
        return bg_fail(err, BARGE_INVALID_INPUT, "it has %u items, and the table has %u", count,
                       m->found.nodes[found].count);
    size_t parent = m->path.size;
    found++, wanted++;
    for (uint32_t item = 0; item < count; item++) {
        bg_put_format(&m->path, "/%u", item);
        BG_TRY(match(m, found, wanted, err));
        m->path.size = parent;
        found = m->found.nodes[found].end;
        wanted = m->wanted.nodes[wanted].end;
    }
    return BARGE_OK;
}

/* Two keys are equal if their bytes are. */
static bg_bytes key_bytes(const bg_tree *tree, uint32_t key, bg_writer *space)
{
    space->size = 0;
    bg_tree_encode(tree, key, space);
    return bg_written(space);
}

static void put_key(bg_writer *path, const barge_node *key)
{
    if (key->kind == BARGE_NODE_TEXT)
        bg_put_format(path, "/%.*s", (int)key->size, key->size ? key->bytes : "");
    else if (key->kind == BARGE_NODE_INT)
        bg_put_format(path, "/%" PRId64, key->integer);
    else
        bg_put_format(path, "/?");
}

static void clear_map(bg_map *map)
{
    bg_map_clear(map, NULL);
}

static barge_status match_values(matcher *m, uint32_t found, uint32_t wanted, barge_error *err)
{
    BG_SCOPED(bg_writer_free) bg_writer space = {0};
    BG_SCOPED(clear_map) bg_map values = {0};
    barge_node *nodes = m->found.nodes;
    for (uint32_t key = found + 1; key < nodes[found].end; key = nodes[nodes[key].end].end)
        bg_map_put(&values, key_bytes(&m->found, key, &space), &nodes[nodes[key].end]);
    size_t parent = m->path.size;
    nodes = m->wanted.nodes;
    for (uint32_t key = wanted + 1; key < nodes[wanted].end; key = nodes[nodes[key].end].end) {
        put_key(&m->path, &nodes[key]);
        const barge_node *value = bg_map_get(&values, key_bytes(&m->wanted, key, &space));
        if (!value)
            return bg_fail(err, BARGE_INVALID_INPUT, "the table has no such name");
        BG_TRY(match(m, (uint32_t)(value - m->found.nodes), nodes[key].end, err));
        m->path.size = parent;
    }
    return BARGE_OK;
}

static barge_status match(matcher *m, uint32_t found, uint32_t wanted, barge_error *err)
{
    const barge_node *theirs = &m->found.nodes[found], *ours = &m->wanted.nodes[wanted];
    if (ours->kind == BARGE_NODE_COLUMN || ours->kind == BARGE_NODE_JAGGED)
        return bg_fail(err, BARGE_INVALID_INPUT, "%s cannot be filled", noun_of(ours));
    if (ours->kind == BARGE_NODE_TENSOR &&
        (theirs->kind == BARGE_NODE_TENSOR || theirs->kind == BARGE_NODE_COLUMN))
        return match_tensor(m, theirs, ours, err);
    if (strcmp(noun_of(ours), noun_of(theirs)) != 0)
        return bg_fail(err, BARGE_INVALID_INPUT, "it is %s, and the table has %s", noun_of(ours),
                       noun_of(theirs));
    if (ours->kind == BARGE_NODE_DICT)
        return match_values(m, found, wanted, err);
    return bg_node_is_container(ours) ? match_items(m, found, wanted, err) : BARGE_OK;
}

/* Data without a tree keeps its tied tensors apart, and two copies must not race for one. */
static barge_status fill(matcher *m, barge_error *err)
{
    const barge_data *into = m->members.data;
    BG_SCOPED(bg_free_at) bg_fill *fills = bg_alloc(into->num_members + 1, sizeof *fills);
    BG_SCOPED(bg_writer_free) bg_writer view = {0};
    BG_SCOPED(clear_map) bg_map by_view = {0};
    size_t count = 0;
    for (size_t i = 0; i < into->num_members; i++) {
        if (!m->sources[i])
            continue;
        const DLTensor *target = m->members.tensors[i]->tensor;
        view.size = 0;
        bg_put_view(&view, target);
        bg_fill *tied = bg_map_get(&by_view, bg_written(&view));
        bg_fill *place = tied ? tied : &fills[count++];
        *place = (bg_fill){
            .from = &m->sources[i]->dl_tensor, .to = target, .to_device = into->members[i].device};
        bg_map_put(&by_view, bg_written(&view), place);
    }
    return bg_fill_run(m->table->storage.device, fills, count, err);
}

barge_status barge_table_copy_into(barge_table *table, barge_data *into, barge_error *err)
{
    if (!table || !into || !into->is_set)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "the table is NULL, or `into` did not come from barge_data_new");
    BG_SCOPED(free_matcher) matcher m = {.table = table};
    BG_TRY(bg_members_index(into, &m.members, err));
    BG_TRY(bg_data_tree(into, &m.wanted, err));
    BG_TRY(bg_table_tree(table, &m.found, err));
    m.sources = bg_alloc(into->num_members + 1, sizeof(DLManagedTensorVersioned *));
    barge_status status = match(&m, 0, 0, err);
    if (status != BARGE_OK && m.path.size)
        return bg_explain(err, status, "into %s", bg_quote((char *)m.path.data + 1).text);
    if (status != BARGE_OK)
        return bg_explain(err, status, "into");
    BG_TRY(bg_data_wait(into, err));
    return fill(&m, err);
}
