#include "tree/codec.h"

#include "base/memory.h"
#include "base/text.h"
#include "table/schema.h"

#define VERSION 1

barge_status bg_tree_append(bg_tree *tree, barge_node node, barge_error *err)
{
    BG_TRY(bg_reserve(&tree->nodes, &tree->capacity, tree->count + 1, sizeof node, err));
    tree->nodes[tree->count++] = node;
    return BARGE_OK;
}

barge_status bg_tree_append_column(bg_tree *tree, const char *name, barge_node_kind kind,
                                   barge_error *err)
{
    barge_node key = {.kind = BARGE_NODE_TEXT, .bytes = name, .size = strlen(name)};
    BG_TRY(bg_tree_append(tree, key, err));
    return bg_tree_append(tree, (barge_node){.kind = kind, .member = name}, err);
}

void bg_tree_free(bg_tree *tree)
{
    free(tree->nodes);
    *tree = (bg_tree){0};
}

static bool has_bytes(const barge_node *node)
{
    return node->kind >= BARGE_NODE_TEXT && node->kind <= BARGE_NODE_BIG_INT;
}

/* NULL if the node is good. */
static const char *fault_of(const barge_node *node, bool is_key)
{
    if ((uint32_t)node->kind > BARGE_NODE_LONG_BYTES)
        return "its kind is unknown";
    if (is_key && node->kind > BARGE_NODE_TUPLE)
        return "a key must be a scalar or a tuple";
    if (node->kind == BARGE_NODE_BOOL && (uint64_t)node->integer > 1)
        return "a bool is 0 or 1";
    if (bg_node_is_member(node) && !node->member)
        return "its member's name is NULL";
    if (has_bytes(node) && (node->size > BG_MAX_MANIFEST || (node->size && !node->bytes)))
        return "its bytes are NULL, or more than 64 MiB";
    if (node->kind == BARGE_NODE_TEXT && !bg_is_utf8(bg_bytes_at(node->bytes, node->size)))
        return "its text is not UTF-8";
    return NULL;
}

static barge_status link_node(bg_tree *tree, uint32_t index, uint32_t depth, bool is_key,
                              barge_error *err)
{
    if (index == tree->count)
        return bg_fail(err, BARGE_INVALID_INPUT, "the tree ends where it needs another node");
    barge_node *node = &tree->nodes[index];
    const char *fault =
        depth > BG_MAX_DEPTH ? "it is more than 64 levels deep" : fault_of(node, is_key);
    if (fault)
        return bg_fail(err, BARGE_INVALID_INPUT, "node %u of the tree: %s", index, fault);
    bool is_dict = node->kind == BARGE_NODE_DICT;
    uint64_t children = bg_node_is_container(node) ? (uint64_t)node->count << is_dict : 0;
    node->end = index + 1;
    for (uint64_t child = 0; child < children; child++) {
        BG_TRY(link_node(tree, node->end, depth + 1, is_key || (is_dict && child % 2 == 0), err));
        node->end = tree->nodes[node->end].end;
    }
    return BARGE_OK;
}

barge_status bg_tree_link(bg_tree *tree, barge_error *err)
{
    BG_TRY(link_node(tree, 0, 0, false, err));
    if (tree->nodes[0].end == tree->count)
        return BARGE_OK;
    return bg_fail(err, BARGE_INVALID_INPUT, "node %u lies after the end of the tree",
                   tree->nodes[0].end);
}

static void encode_node(const barge_node *node, bg_writer *out)
{
    bg_put_u8(out, (uint8_t)node->kind);
    if (node->kind == BARGE_NODE_BOOL || node->kind == BARGE_NODE_INT)
        bg_put_u64(out, (uint64_t)node->integer);
    else if (node->kind == BARGE_NODE_FLOAT)
        bg_put_raw(out, &node->real, sizeof node->real);
    else if (has_bytes(node))
        bg_put_bytes(out, bg_bytes_at(node->bytes, node->size));
    else if (bg_node_is_container(node))
        bg_put_u32(out, node->count);
    else if (bg_node_is_member(node))
        bg_put_text(out, node->member);
}

void bg_tree_encode(const bg_tree *tree, uint32_t index, bg_writer *out)
{
    bg_put_u8(out, VERSION);
    /* Past the limit the manifest is refused anyway, and a writer must not grow without bound. */
    for (uint32_t at = index; at < tree->nodes[index].end && out->size <= BG_MAX_MANIFEST; at++)
        encode_node(&tree->nodes[at], out);
}

static barge_node decode_node(bg_reader *reader)
{
    barge_node node = {.kind = (barge_node_kind)bg_get_u8(reader)};
    if (node.kind == BARGE_NODE_BOOL || node.kind == BARGE_NODE_INT) {
        node.integer = (int64_t)bg_get_u64(reader);
    } else if (node.kind == BARGE_NODE_FLOAT) {
        bg_get_into(reader, &node.real, sizeof node.real);
    } else if (has_bytes(&node)) {
        bg_bytes bytes = bg_get_bytes(reader);
        node.bytes = (const char *)bytes.data;
        node.size = bytes.size;
    } else if (bg_node_is_container(&node)) {
        node.count = bg_get_u32(reader);
    } else if (bg_node_is_member(&node)) {
        node.member = bg_get_text(reader);
    }
    return node;
}

barge_status bg_tree_decode(bg_bytes bytes, bg_tree *tree, barge_error *err)
{
    bg_reader reader = bg_read(bytes);
    uint8_t version = bg_get_u8(&reader);
    if (version != VERSION)
        return bg_fail(err, BARGE_UNSUPPORTED, "the tree has version %u, and Barge reads only %d",
                       version, VERSION);
    while (reader.left && !reader.failed)
        BG_TRY(bg_tree_append(tree, decode_node(&reader), err));
    if (reader.failed)
        return bg_fail(err, BARGE_INVALID_INPUT, "the tree's last node is cut short or malformed");
    return bg_tree_link(tree, err);
}
