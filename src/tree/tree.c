#include "tree/tree.h"

#include "base/memory.h"
#include "interop/column.h"
#include "table/metadata.h"

static const char *member_name(const bg_source *member)
{
    bg_schema schema = bg_source_schema(member);
    return bg_field_name(&schema, 1);
}

barge_status bg_members_index(const barge_data *data, bg_members *members, barge_error *err)
{
    members->data = data;
    members->tensors = bg_alloc(data->num_members + 1, sizeof(bg_loan *));
    for (size_t i = 0; i < data->num_loans; i++)
        if (data->loans[i].tensor)
            members->tensors[data->loans[i].member] = &data->loans[i];
    for (size_t i = 0; i < data->num_members; i++) {
        const char *name = member_name(&data->members[i]);
        if (bg_map_get(&members->by_name, bg_text_bytes(name)))
            return bg_fail(err, BARGE_INVALID_INPUT, "more than one member is named %s",
                           bg_quote(name).text);
        bg_map_put(&members->by_name, bg_text_bytes(name), &data->members[i]);
    }
    return BARGE_OK;
}

barge_status bg_members_find(const bg_members *members, const char *name, size_t *index,
                             barge_error *err)
{
    const bg_source *found = bg_map_get(&members->by_name, bg_text_bytes(name));
    if (!found)
        return bg_fail(err, BARGE_INVALID_INPUT, "the tree names %s, which is no member",
                       bg_quote(name).text);
    *index = (size_t)(found - members->data->members);
    return BARGE_OK;
}

void bg_members_free(bg_members *members)
{
    bg_map_clear(&members->by_name, NULL);
    free(members->tensors);
}

void bg_put_view(bg_writer *key, const DLTensor *tensor)
{
    bg_put_u64(key, (uintptr_t)tensor->data + tensor->byte_offset);
    bg_put_raw(key, &tensor->device, sizeof tensor->device);
    bg_put_raw(key, &tensor->dtype, sizeof tensor->dtype);
    uint64_t step = 1;
    for (int axis = tensor->ndim - 1; axis >= 0; step *= (uint64_t)tensor->shape[axis--]) {
        uint64_t stride = tensor->strides ? (uint64_t)tensor->strides[axis] : step;
        bg_put_u64(key, (uint64_t)tensor->shape[axis]);
        bg_put_u64(key, tensor->shape[axis] == 1 ? 0 : stride);
    }
}

/* Points each tensor of the tree at the first member that is the same view, and sets `is_repeat`
 * for the members that it passes over. */
static barge_status tie(const bg_members *members, bg_tree *tree, bool *is_repeat, barge_error *err)
{
    BG_SCOPED(bg_writer_free) bg_writer view = {0};
    bg_map firsts = {0};
    barge_status status = BARGE_OK;
    BG_EACH (node, tree->nodes, tree->count) {
        size_t index = 0;
        if (!bg_node_is_member(node))
            continue;
        status = bg_members_find(members, node->member, &index, err);
        if (status != BARGE_OK)
            break;
        const bg_loan *loan = members->tensors[index];
        bg_source *member = &members->data->members[index];
        /* Tensors without elements share no memory, whatever their addresses. */
        if (!loan || member->arrays[member->num_arrays - 1].length == 0)
            continue;
        view.size = 0;
        bg_put_view(&view, loan->tensor);
        const bg_source *first = bg_map_get(&firsts, bg_written(&view));
        if (first)
            node->member = member_name(first);
        else
            bg_map_put(&firsts, bg_written(&view), member);
        is_repeat[index] = first && first != member;
    }
    bg_map_clear(&firsts, NULL);
    return status;
}

/* Their loans stay, so that their streams are still awaited. */
static void remove_repeats(barge_data *data, const bool *is_repeat)
{
    BG_SCOPED(bg_free_at) size_t *places = bg_alloc(data->num_members + 1, sizeof *places);
    size_t kept = 0;
    for (size_t i = 0; i < data->num_members; i++) {
        places[i] = kept;
        if (is_repeat[i])
            bg_source_free(&data->members[i]);
        else
            data->members[kept++] = data->members[i];
    }
    for (size_t i = 0; i < data->num_loans; i++) {
        bg_loan *loan = &data->loans[i];
        if (loan->tensor && is_repeat[loan->member])
            loan->tensor = NULL;
        loan->member = places[loan->member];
    }
    data->num_members = kept;
}

barge_status barge_data_set_tree(barge_data *data, const barge_node *nodes, size_t count,
                                 barge_error *err)
{
    if (!data || !data->is_set || data->is_sparse || data->has_tree)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "only data from barge_data_new takes a tree, once, and not if it is sparse");
    if (!nodes || count > BG_MAX_MANIFEST)
        return bg_fail(err, BARGE_INVALID_INPUT, "the tree is NULL, or passes the limit of 64 MiB");
    BG_SCOPED(bg_tree_free) bg_tree tree = {0};
    for (size_t i = 0; i < count; i++)
        BG_TRY(bg_tree_append(&tree, nodes[i], err));
    BG_TRY(bg_tree_link(&tree, err));
    BG_SCOPED(bg_members_free) bg_members members = {0};
    BG_TRY(bg_members_index(data, &members, err));
    BG_SCOPED(bg_free_at) bool *is_repeat = bg_alloc(data->num_members + 1, sizeof(bool));
    BG_TRY(tie(&members, &tree, is_repeat, err));
    BG_SCOPED(bg_writer_free) bg_writer encoded = {0};
    bg_tree_encode(&tree, 0, &encoded);
    BG_TRY(barge_data_add_metadata(data, BG_TREE_KEY, encoded.data, encoded.size, err));
    remove_repeats(data, is_repeat);
    data->has_tree = true;
    return BARGE_OK;
}

static barge_status open_dict(bg_tree *tree, size_t count, barge_error *err)
{
    barge_node root = {.kind = BARGE_NODE_DICT, .count = (uint32_t)count};
    return bg_tree_append(tree, root, err);
}

barge_status bg_data_tree(const barge_data *data, bg_tree *tree, barge_error *err)
{
    bg_pairs pairs = bg_metadata_pairs(bg_written(&data->metadata));
    if (data->has_tree && bg_pairs_find(&pairs, BG_TREE_KEY))
        return bg_tree_decode(pairs.value, tree, err);
    BG_TRY(open_dict(tree, data->num_members, err));
    for (size_t i = 0; i < data->num_members; i++)
        BG_TRY(bg_tree_append_column(tree, member_name(&data->members[i]), BARGE_NODE_TENSOR, err));
    return bg_tree_link(tree, err);
}

static barge_status list_columns(const barge_table *table, bg_tree *tree, barge_error *err)
{
    const bg_schema *schema = &table->manifest.schema;
    BG_TRY(open_dict(tree, schema->fields[0].num_children, err));
    BG_EACH_CHILD (column, schema, 0) {
        bool is_tensor = bg_column_parts(table, column) >> BARGE_PART_VALUES & 1;
        BG_TRY(bg_tree_append_column(tree, bg_field_name(schema, column),
                                     is_tensor ? BARGE_NODE_TENSOR : BARGE_NODE_COLUMN, err));
    }
    return bg_tree_link(tree, err);
}

barge_status bg_table_tree(const barge_table *table, bg_tree *tree, barge_error *err)
{
    bg_bytes encoded;
    bool has_tree = barge_table_kind(table) == BARGE_KIND_TENSOR_SET &&
                    bg_field_metadata_find(&table->manifest.schema, 0, BG_TREE_KEY, &encoded);
    BG_TRY(has_tree ? bg_tree_decode(encoded, tree, err) : list_columns(table, tree, err));
    /* A tree outlives a selection of columns. Columns that share a name make no dict. */
    for (barge_node *node = tree->nodes; node < tree->nodes + tree->count; node++) {
        if (bg_node_is_member(node) && has_tree)
            bg_table_find(table, node->member, &node->column, NULL);
        else if (bg_node_is_member(node))
            BG_TRY(bg_table_find(table, node->member, &node->column, err));
    }
    return BARGE_OK;
}

barge_status barge_table_tree(const barge_table *table, barge_node **nodes, size_t *count,
                              barge_error *err)
{
    if (!table || !nodes || !count)
        return bg_fail(err, BARGE_INVALID_INPUT, "the table, or the place for its tree, is NULL");
    BG_SCOPED(bg_tree_free) bg_tree tree = {0};
    BG_TRY(bg_table_tree(table, &tree, err));
    *nodes = BG_TAKE(tree.nodes);
    *count = tree.count;
    return BARGE_OK;
}
