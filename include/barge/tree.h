/* Nested data: dicts, lists and scalars around the members of a tensor set. */
#ifndef BARGE_TREE_H
#define BARGE_TREE_H

#include <barge/data.h>
#include <barge/export.h>

/* The numbers are stored, and never change. */
typedef enum barge_node_kind {
    BARGE_NODE_NONE = 0,
    BARGE_NODE_BOOL = 1, /* `integer` is 0 or 1 */
    BARGE_NODE_INT = 2, /* `integer` */
    BARGE_NODE_FLOAT = 3, /* `real` */
    BARGE_NODE_TEXT = 4, /* `bytes`, in UTF-8 */
    BARGE_NODE_BYTES = 5, /* `bytes` */
    BARGE_NODE_BIG_INT = 6, /* `bytes`, in little-endian two's complement */
    BARGE_NODE_TUPLE = 7, /* `count` items follow */
    BARGE_NODE_LIST = 8, /* `count` items follow */
    BARGE_NODE_DICT = 9, /* `count` keys follow, each with its value after it */
    /* The rest stand for the member that `member` names. */
    BARGE_NODE_TENSOR = 10,
    BARGE_NODE_COLUMN = 11, /* an Arrow array of any type */
    BARGE_NODE_JAGGED = 12, /* a list of tensors, as barge_data_add_jagged makes */
    BARGE_NODE_LONG_BYTES = 13, /* bytes that are too many for the manifest, as a uint8 tensor */
} barge_node_kind;

/* A tree is an array of these, in which each container comes before its content. It is at most 64
 * levels deep. A key is a scalar, or a tuple of keys. */
typedef struct barge_node {
    barge_node_kind kind;
    uint32_t count;
    int64_t integer;
    double real;
    const char *bytes; /* they need not end in a NUL */
    size_t size;
    const char *member;
    /* barge_table_tree sets these two, and barge_data_set_tree ignores them. */
    barge_column column; /* the member's; BARGE_ROOT if a selection has left it out */
    uint32_t end; /* the index after this node's content */
} barge_node;

/* Copies a tree into data from barge_data_new, once, after its members have been added. The data is
 * then a tensor set. Tensors of the tree that are the same view of the same memory become one
 * member, which has the name of the first. */
BARGE_API barge_status barge_data_set_tree(barge_data *data, const barge_node *nodes, size_t count,
                                           barge_error *err);

/* Adds a column whose row i is values[offsets[i]:offsets[i + 1]]. The offsets are a contiguous
 * vector of int32 or int64, on the device of the values. Takes over both tensors, as
 * barge_data_add_tensor does. */
BARGE_API barge_status barge_data_add_jagged(barge_data *data, const char *name,
                                             DLManagedTensorVersioned *values,
                                             DLManagedTensorVersioned *offsets, barge_stream stream,
                                             barge_error *err);

/* A table that was given no tree is a dict of its columns. The caller frees `*nodes` with free, and
 * their strings last as long as the table. Any thread. */
BARGE_API barge_status barge_table_tree(const barge_table *table, barge_node **nodes, size_t *count,
                                        barge_error *err);

/* Overwrites the tensors of `into`, which came from barge_data_new, with those that have the same
 * place in the table's tree. `into` may leave out keys of a dict. Nothing is written unless every
 * name, shape and type fits. The tensors on the table's device take one launch together. Returns
 * when the values are there. */
BARGE_API barge_status barge_table_copy_into(barge_table *table, barge_data *into,
                                             barge_error *err);

#endif
