/* The tree of a barge_data or of a table. */
#ifndef BG_TREE_TREE_H
#define BG_TREE_TREE_H

#include "base/map.h"
#include "interop/data.h"
#include "tree/codec.h"

/* Finds the members of a set by name, until the set changes. Start it with bg_members_index. */
typedef struct bg_members {
    const barge_data *data;
    bg_map by_name;
    const bg_loan **tensors; /* for each member: its loan if it is a DLPack tensor, or else NULL */
} bg_members;

/* Refuses a name that two members share. The caller frees `members`, also on failure. */
barge_status bg_members_index(const barge_data *data, bg_members *members, barge_error *err);
barge_status bg_members_find(const bg_members *members, const char *name, size_t *index,
                             barge_error *err);
void bg_members_free(bg_members *members);

/* Appends what two tensors have in common only if they are the same view of the same memory. */
void bg_put_view(bg_writer *key, const DLTensor *tensor);

/* These fill an empty tree, which borrows from the data or the table. Without a tree of its own,
 * either is a dict of its columns. */
barge_status bg_data_tree(const barge_data *data, bg_tree *tree, barge_error *err);
barge_status bg_table_tree(const barge_table *table, bg_tree *tree, barge_error *err);

#endif
