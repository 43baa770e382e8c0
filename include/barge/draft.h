/* Drafts: tables that a producer writes straight into the daemon's memory. */
#ifndef BARGE_DRAFT_H
#define BARGE_DRAFT_H

#include <barge/client.h>
#include <barge/data.h>

/* One row-major tensor of a draft. All that it points to is borrowed for the call. */
typedef struct barge_member {
    const char *name;
    const char *type; /* "float32", "int64", "bfloat16", "bool" and so on; see docs/types.md */
    const int64_t *shape;
    size_t rank;
} barge_member;

typedef struct barge_allocate_options {
    size_t struct_size;
    double timeout; /* for the daemon to find the memory */
    barge_device device; /* default: the host */
} barge_allocate_options;
#define BARGE_ALLOCATE_OPTIONS \
    { \
        sizeof(barge_allocate_options), BARGE_DEFAULT_TIMEOUT, BARGE_DEFAULT_DEVICE \
    }
BARGE_API void barge_allocate_options_init(barge_allocate_options *options, size_t size);

/* Makes a draft: data whose members lie in the daemon's memory, and hold arbitrary bytes until the
 * caller writes them. The caller frees it with barge_data_free, whether or not it was sent.
 *
 * barge_send on the same client takes it without a pack, and only once. From then on nobody may
 * write to it: the memory stays writable, and a write would change the sent table. If that call
 * fails, the draft can be sent again, unless the error says that the table may have been sent. */
BARGE_API barge_status barge_allocate(barge_client *client, const barge_member *members,
                                      size_t count, const barge_allocate_options *options,
                                      barge_data **draft, barge_error *err);

/* Where a member's values go, on the draft's device; NULL if it has none. The pointer lasts until
 * the draft is sent or freed. */
BARGE_API barge_status barge_draft_values(barge_data *draft, const char *name, void **values,
                                          barge_error *err);
/* The draft as a writable table, for its DLPack tensors. The caller releases `*table`. It and its
 * tensors keep the memory, even after the draft is sent or freed. */
BARGE_API barge_status barge_draft_table(barge_data *draft, barge_table **table, barge_error *err);

/* A draft on a GPU is sent after the work that is then queued on `stream`. With 0, the default,
 * that is every stream of this process on that GPU. */
BARGE_API barge_status barge_draft_set_stream(barge_data *draft, barge_stream stream,
                                              barge_error *err);

#endif
