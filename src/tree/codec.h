/* A tree as the bytes of one metadata value. docs/packed-format.md specifies them. Any thread. */
#ifndef BG_TREE_CODEC_H
#define BG_TREE_CODEC_H

#include "base/bytes.h"

#include <barge/tree.h>

#define BG_TREE_KEY "barge:tree"

/* Owns the array, and borrows the nodes' strings. All zeros is empty. */
typedef struct bg_tree {
    barge_node *nodes;
    size_t count, capacity;
} bg_tree;

static inline bool bg_node_is_container(const barge_node *node)
{
    return node->kind >= BARGE_NODE_TUPLE && node->kind <= BARGE_NODE_DICT;
}

static inline bool bg_node_is_member(const barge_node *node)
{
    return node->kind >= BARGE_NODE_TENSOR && node->kind <= BARGE_NODE_LONG_BYTES;
}

barge_status bg_tree_append(bg_tree *tree, barge_node node, barge_error *err);
/* Appends the key and the value by which a dict of columns holds one of them. */
barge_status bg_tree_append_column(bg_tree *tree, const char *name, barge_node_kind kind,
                                   barge_error *err);
void bg_tree_free(bg_tree *tree);

/* Checks that the nodes make exactly one tree, and sets the `end` of each. */
barge_status bg_tree_link(bg_tree *tree, barge_error *err);

/* Appends the node at `index` of a linked tree, with its content. */
void bg_tree_encode(const bg_tree *tree, uint32_t index, bg_writer *out);
/* Fills an empty tree, and links it. It borrows from `bytes`. */
barge_status bg_tree_decode(bg_bytes bytes, bg_tree *tree, barge_error *err);

#endif
