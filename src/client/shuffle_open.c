/* Joining a shuffle, and its handle. */
#include "client/shuffle.h"

#include "base/checked.h"
#include "base/details.h"
#include "interop/data.h"
#include "interop/import.h"
#include "partition/labels.h"
#include "partition/plan.h"
#include "wire/report.h"

#include <inttypes.h>
#include <stdio.h>

/* A peer that hangs holds up the creation of a shuffle in which it has no part for no longer. */
#define NAME_PATIENCE (500 * BG_MILLISECOND)

/* The shuffle as this caller describes it. */
typedef struct proposal {
    bg_shuffle_spec spec;
    barge_table *empty;
    bg_writer keys, nodes, owners;
} proposal;

static void free_proposal(proposal *made)
{
    barge_table_release(made->empty);
    bg_writer_free(&made->keys);
    bg_writer_free(&made->nodes);
    bg_writer_free(&made->owners);
}

static barge_status pack_schema(const barge_shuffle_options *options, barge_table **empty,
                                barge_error *err)
{
    if (!options->schema == !options->like)
        return bg_fail(err, BARGE_INVALID_INPUT, "a shuffle needs a schema or a table that has it");
    BG_SCOPED(bg_source_free) bg_source source = {.device = bg_host()};
    const bg_source *like = &source;
    if (options->schema) {
        BG_TRY(bg_import_schema(options->schema, NULL, &source, err));
    } else {
        BG_TRY(bg_data_source(options->like, &like, err));
        if (like->kind != BARGE_KIND_TABLE)
            return bg_fail(err, BARGE_INVALID_INPUT, "a shuffle takes tables, not sets of tensors");
        bg_schema schema = bg_source_schema(like);
        BG_TRY(bg_schema_copy(&source.fields, &schema, err));
    }
    bool keeps_labels = bg_has_own_labels(like);
    BG_TRY(bg_import_nothing(&source, err));
    BG_SCOPED(bg_labelled_free) bg_labelled labelled = {0};
    const bg_source *schema = &source;
    BG_TRY(bg_label_rows(&schema, keeps_labels, &labelled, err));
    return bg_table_pack(schema, bg_host(), empty, err);
}

/* Owners beyond the number of partitions have a part only in holding replicas. */
static size_t count_useful_owners(const barge_shuffle_options *options)
{
    if (!options->owners)
        return 0;
    return options->replicas > 1 ? options->num_owners
                                 : bg_min(options->num_owners, options->partitions);
}

static barge_status list_owners(const barge_shuffle_options *options, proposal *made,
                                barge_error *err)
{
    size_t count = count_useful_owners(options);
    BG_SCOPED(bg_free_at) uint32_t *indices = bg_try_alloc(count + 1, sizeof *indices, err);
    if (!indices)
        return BARGE_NO_SPACE;
    bg_map seen = {0};
    size_t at = 0;
    barge_status status = BARGE_OK;
    for (; status == BARGE_OK && at < count && options->owners[at] && *options->owners[at]; at++) {
        bg_bytes name = bg_text_bytes(options->owners[at]);
        uint32_t *index = bg_map_get(&seen, name);
        if (!index) {
            index = &indices[at];
            *index = (uint32_t)seen.count;
            status = bg_map_try_put(&seen, name, index, err);
            bg_put_text(&made->nodes, options->owners[at]);
        }
        if (at < options->partitions)
            bg_put_u32(&made->owners, *index);
    }
    made->spec.nodes = bg_text_list_of(&made->nodes, seen.count);
    made->spec.owners = bg_written(&made->owners);
    bg_map_clear(&seen, NULL);
    BG_TRY(status);
    BG_TRY(bg_writer_check(&made->nodes, err));
    BG_TRY(bg_writer_check(&made->owners, err));
    if (at < count)
        return bg_fail(err, BARGE_INVALID_INPUT, "owner %zu has no name", at);
    if (made->spec.nodes.count > BG_MAX_SHUFFLE_NODES)
        return bg_fail(err, BARGE_INVALID_INPUT, "a shuffle can have at most %d owners",
                       BG_MAX_SHUFFLE_NODES);
    return BARGE_OK;
}

static barge_status check_count(const char *what, uint32_t count, uint32_t limit, barge_error *err)
{
    if (count == 0 || count > limit)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "the number of %s must lie between 1 and %u, not %u", what, limit, count);
    return BARGE_OK;
}

static barge_status propose(const char *name, const barge_shuffle_options *options, proposal *made,
                            barge_error *err)
{
    BG_TRY(bg_check_name(name, err));
    BG_TRY(check_count("partitions", options->partitions, BARGE_MAX_SHUFFLE_PARTITIONS, err));
    BG_TRY(check_count("maps", options->maps, BARGE_MAX_SHUFFLE_MAPS, err));
    uint32_t replicas = bg_max(options->replicas, 1);
    BG_TRY(check_count("replicas", replicas, BARGE_MAX_SHUFFLE_REPLICAS, err));
    if (options->hash != BARGE_HASH_SPARK && options->hash != BARGE_HASH_CUDF)
        return bg_fail(err, BARGE_INVALID_INPUT, "there is no hash %d", (int)options->hash);
    bg_time expiry;
    if (!(options->ttl > 0) || bg_deadline_after(options->ttl, &expiry, NULL) != BARGE_OK)
        return bg_fail(err, BARGE_INVALID_INPUT, "the time to live must be above zero");
    BG_TRY(pack_schema(options, &made->empty, err));
    const bg_manifest *empty = &made->empty->manifest;
    if (options->num_keys)
        BG_TRY(bg_keys_check(
            &empty->schema,
            &(bg_keys){.names = options->keys, .count = options->num_keys, .hash = options->hash},
            err));
    for (size_t i = 0; i < options->num_keys; i++)
        bg_put_text(&made->keys, options->keys[i]);
    BG_TRY(bg_writer_check(&made->keys, err));
    made->spec = (bg_shuffle_spec){.name = name,
                                   .partitions = options->partitions,
                                   .maps = options->maps,
                                   .ttl = bg_until(expiry),
                                   .hash = options->hash,
                                   .keys = bg_text_list_of(&made->keys, options->num_keys),
                                   .schema = empty->bytes,
                                   .replicas = replicas,
                                   .creator = options->create};
    return list_owners(options, made, err);
}

static void put_keys(bg_writer *out, const char *const *keys, size_t count)
{
    bg_put_format(out, "%s", count ? "" : "none");
    for (size_t i = 0; i < count && out->size < sizeof(barge_error); i++)
        bg_put_format(out, "%s%s", i ? ", " : "", bg_quote(keys[i]).text);
}

static barge_status compare_keys(const barge_shuffle *shuffle, const barge_shuffle_options *options,
                                 barge_error *err)
{
    bool are_same = options->num_keys == shuffle->spec.keys.count;
    for (size_t i = 0; are_same && i < options->num_keys; i++)
        are_same = strcmp(options->keys[i], shuffle->keys[i]) == 0;
    if (are_same)
        return BARGE_OK;
    BG_SCOPED(bg_writer_free) bg_writer theirs = {0}, ours = {0};
    put_keys(&theirs, shuffle->keys, shuffle->spec.keys.count);
    put_keys(&ours, options->keys, options->num_keys);
    return bg_fail(err, BARGE_INVALID_INPUT, "its keys are %.400s, not %.400s", theirs.data,
                   ours.data);
}

static barge_status compare(const barge_shuffle *shuffle, const barge_shuffle_options *options,
                            const bg_schema *schema, barge_error *err)
{
    static const char *const hashes[] = {"spark", "cudf"};
    const bg_shuffle_spec *spec = &shuffle->spec;
    if (spec->partitions != options->partitions)
        return bg_fail(err, BARGE_INVALID_INPUT, "it has %u partitions, not %u", spec->partitions,
                       options->partitions);
    if (spec->maps != options->maps)
        return bg_fail(err, BARGE_INVALID_INPUT, "it has %u maps, not %u", spec->maps,
                       options->maps);
    if (options->replicas && spec->replicas != options->replicas)
        return bg_fail(err, BARGE_INVALID_INPUT, "its number of replicas is %u, not %u",
                       spec->replicas, options->replicas);
    if (spec->hash != options->hash)
        return bg_fail(err, BARGE_INVALID_INPUT, "its hash is %s, not %s", hashes[spec->hash],
                       hashes[options->hash]);
    BG_TRY(compare_keys(shuffle, options, err));
    for (uint32_t i = 0; options->owners && options->num_owners && i < spec->partitions; i++) {
        const char *owner = shuffle->nodes[shuffle->owners[i]];
        const char *wanted = options->owners[i % options->num_owners];
        if (strcmp(owner, wanted) != 0)
            return bg_fail(err, BARGE_INVALID_INPUT, "the owner of its partition %u is %s, not %s",
                           i, bg_quote(owner).text, bg_quote(wanted).text);
    }
    return bg_shuffle_check_schema(&shuffle->empty.schema, schema, err);
}

static barge_status adopt(barge_shuffle *shuffle, bg_bytes reply, barge_error *err)
{
    shuffle->encoded = bg_try_duplicate(reply.data, reply.size, err);
    if (!shuffle->encoded)
        return BARGE_NO_SPACE;
    bg_reader in = bg_read((bg_bytes){.data = shuffle->encoded, .size = reply.size});
    bg_joined_shuffle joined = bg_get_joined_shuffle(&in);
    bg_shuffle_spec spec = shuffle->spec = joined.spec;
    if (in.failed || spec.nodes.count == 0)
        return bg_fail(err, BARGE_INVALID_INPUT, "the daemon sent a malformed shuffle");
    shuffle->nodes = (const char **)bg_try_alloc(spec.nodes.count, sizeof(char *), err);
    shuffle->holders = (const char **)bg_try_alloc(spec.nodes.count, sizeof(char *), err);
    shuffle->keys = (const char **)bg_try_alloc(spec.keys.count, sizeof(char *), err);
    shuffle->owners = bg_try_alloc(spec.partitions, sizeof *shuffle->owners, err);
    shuffle->empty.bytes =
        bg_bytes_at(bg_try_duplicate(spec.schema.data, spec.schema.size, err), spec.schema.size);
    if (!shuffle->nodes || !shuffle->holders || !shuffle->keys || !shuffle->owners ||
        !shuffle->empty.bytes.data)
        return BARGE_NO_SPACE;
    bg_text_list_fill(spec.nodes, shuffle->nodes);
    bg_text_list_fill(joined.holders, shuffle->holders);
    shuffle->decider = joined.decider;
    snprintf(shuffle->id, sizeof shuffle->id, "%016" PRIx64, spec.id);
    bg_text_list_fill(spec.keys, shuffle->keys);
    for (uint32_t partition = 0; partition < spec.partitions; partition++)
        shuffle->owners[partition] = bg_shuffle_owner(&spec, partition);
    return bg_manifest_parse(shuffle->empty.bytes, &shuffle->empty, err);
}

/* The new shuffle's nodes refuse a name that they have, but other nodes may have it too. */
static barge_status check_name_is_free(bg_caller *caller, const char *name, barge_error *err)
{
    BG_SCOPED(bg_query_free)
    bg_query query = {
        .type = BG_MESSAGE_LIST_SHUFFLES,
        .args = {.name = name, .timeout = bg_min(bg_until(caller->deadline) / 2, NAME_PATIENCE)}};
    BG_TRY(bg_query_make(caller, &query, err));
    barge_report *list;
    BG_TRY(bg_report_parse(query.results.bytes, &list, err));
    barge_status status = BARGE_OK;
    for (size_t row = 0; status == BARGE_OK && row < barge_report_num_rows(list); row++)
        if (strcmp(bg_report_text_at(list, row, "name"), name) == 0)
            status = bg_fail_name_in_use(
                name, strtoull(bg_report_text_at(list, row, "id"), NULL, 16), err);
    barge_report_free(list);
    return status;
}

static barge_status join(barge_shuffle *shuffle, const char *name,
                         const barge_shuffle_options *options, barge_error *err)
{
    BG_SCOPED(free_proposal)
    proposal made = {
        .keys = BG_CHECKED_WRITER, .nodes = BG_CHECKED_WRITER, .owners = BG_CHECKED_WRITER};
    BG_SCOPED(bg_caller_end) bg_caller caller = {0};
    BG_TRY(propose(name, options, &made, err));
    BG_TRY(bg_caller_begin(shuffle->client, options->timeout, &caller, err));
    if (options->create || options->replicas > 1)
        BG_TRY(
            bg_require_feature(&caller, BG_LOCAL_KNOWS_SHUFFLE_TERMS, "create and replicas", err));
    if (options->create)
        BG_TRY(check_name_is_free(&caller, name, err));
    BG_SCOPED(bg_query_free)
    bg_query query = {
        .type = BG_MESSAGE_SHUFFLE_JOIN,
        .args = {.shuffle.timeout = bg_until(caller.deadline), .proposal = made.spec}};
    BG_TRY(bg_query_make(&caller, &query, err));
    BG_TRY(adopt(shuffle, query.results.bytes, err));
    if (compare(shuffle, options, &made.empty->manifest.schema, err) != BARGE_OK)
        return bg_explain(err, BARGE_INVALID_INPUT, "shuffle %s exists with other parameters",
                          bg_quote(name).text);
    return BARGE_OK;
}

static barge_status make_handle(barge_client *client, barge_shuffle **shuffle, barge_error *err)
{
    if (!client)
        return bg_fail(err, BARGE_INVALID_INPUT, "the client is NULL");
    *shuffle = BG_NEW(barge_shuffle);
    atomic_init(&(*shuffle)->references, 1);
    (*shuffle)->client = bg_client_retain(client);
    return BARGE_OK;
}

static void release_at(barge_shuffle **shuffle)
{
    barge_shuffle_release(*shuffle);
}

barge_status barge_shuffle_open(barge_client *client, const char *name,
                                const barge_shuffle_options *options, barge_shuffle **shuffle,
                                barge_error *err)
{
    barge_shuffle_options chosen = BARGE_SHUFFLE_OPTIONS;
    BG_TRY(bg_options_read(&chosen, sizeof chosen, options, err));
    BG_SCOPED(release_at) barge_shuffle *opened = NULL;
    BG_TRY(make_handle(client, &opened, err));
    BG_TRY(BG_CONCERNS(err, join(opened, name, &chosen, err), .name = name));
    *shuffle = BG_TAKE(opened);
    return BARGE_OK;
}

/* By `name` if `id` is 0. */
static barge_status find(barge_shuffle *shuffle, uint64_t id, const char *name, double timeout,
                         barge_error *err)
{
    BG_SCOPED(bg_caller_end) bg_caller caller = {0};
    BG_TRY(bg_caller_begin(shuffle->client, timeout, &caller, err));
    BG_TRY(bg_require_feature(&caller, BG_LOCAL_KNOWS_SHUFFLE_TERMS,
                              id ? "join_shuffle" : "drop_shuffle", err));
    BG_SCOPED(bg_query_free)
    bg_query query = {
        .type = BG_MESSAGE_SHUFFLE_FIND,
        .args = {.shuffle = {.timeout = bg_until(caller.deadline), .target = id}, .name = name}};
    BG_TRY(bg_query_make(&caller, &query, err));
    return adopt(shuffle, query.results.bytes, err);
}

static barge_status parse_id(const char *text, uint64_t *id, barge_error *err)
{
    if (!text)
        return bg_fail(err, BARGE_INVALID_INPUT, "the id is NULL");
    size_t digits = strspn(text, "0123456789abcdef");
    *id = digits == BG_SHUFFLE_ID_DIGITS && !text[digits] ? strtoull(text, NULL, 16) : 0;
    if (!*id)
        return bg_fail(
            err, BARGE_INVALID_INPUT,
            "no shuffle has the id %s: an id is the %d hexadecimal digits that its creator got",
            bg_quote(text).text, BG_SHUFFLE_ID_DIGITS);
    return BARGE_OK;
}

barge_status barge_shuffle_join(barge_client *client, const char *id, double timeout,
                                barge_shuffle **shuffle, barge_error *err)
{
    uint64_t number = 0;
    BG_TRY(parse_id(id, &number, err));
    if (!shuffle)
        return bg_fail(err, BARGE_INVALID_INPUT, "the place for the shuffle is NULL");
    BG_SCOPED(release_at) barge_shuffle *found = NULL;
    BG_TRY(make_handle(client, &found, err));
    BG_TRY(find(found, number, "", timeout, err));
    *shuffle = BG_TAKE(found);
    return BARGE_OK;
}

barge_status barge_drop_shuffle(barge_client *client, const char *name, barge_error *err)
{
    BG_TRY(bg_check_name(name, err));
    BG_SCOPED(release_at) barge_shuffle *found = NULL;
    BG_TRY(make_handle(client, &found, err));
    BG_TRY(BG_CONCERNS(err, find(found, 0, name, bg_client_timeout(client), err), .name = name));
    return barge_shuffle_drop(found, err);
}

/* Partitions may have moved since the join, so the daemon is asked where they are now. Returns the
 * set's bits, which the caller frees. */
static uint8_t *find_partitions_of(const barge_shuffle *shuffle, const char *node,
                                   bg_partition_set *owned)
{
    BG_SCOPED(release_at) barge_shuffle *rejoined = NULL;
    barge_error unused;
    if (barge_shuffle_join(shuffle->client, shuffle->id, 0, &rejoined, &unused) == BARGE_OK)
        shuffle = rejoined;
    uint32_t period =
        (uint32_t)bg_min(shuffle->spec.owners.size / sizeof(uint32_t), shuffle->spec.partitions);
    uint8_t *bits = bg_try_alloc(period / 8 + 1, 1, NULL);
    for (uint32_t partition = 0; bits && partition < period; partition++) {
        if (strcmp(barge_shuffle_owner(shuffle, partition), node) != 0)
            continue;
        bits[partition / 8] |= 1u << partition % 8;
        *owned =
            (bg_partition_set){.stop = shuffle->spec.partitions, .period = period, .bits = bits};
    }
    return bits;
}

barge_status bg_shuffle_concerns(const barge_shuffle *shuffle, barge_status status,
                                 barge_error *err)
{
    /* With replicas, what one node held is not what is lost. */
    if (status != BARGE_DATA_LOST || shuffle->spec.replicas > 1 || !barge_error_node(err))
        return BG_CONCERNS(err, status, .name = shuffle->spec.name);
    /* Other started calls run on this thread meanwhile, and may replace large details. */
    BG_SCOPED(bg_free_at) char *lost = bg_duplicate_text(barge_error_node(err));
    bg_partition_set owned = {0};
    BG_SCOPED(bg_free_at) uint8_t *bits = find_partitions_of(shuffle, lost, &owned);
    return BG_CONCERNS(err, status, .node = lost, .name = shuffle->spec.name, .partitions = owned);
}

void barge_shuffle_release(barge_shuffle *shuffle)
{
    if (!shuffle || atomic_fetch_sub(&shuffle->references, 1) != 1)
        return;
    barge_close(shuffle->client);
    free((void *)shuffle->empty.bytes.data);
    free((void *)shuffle->nodes);
    free((void *)shuffle->holders);
    free((void *)shuffle->keys);
    free(shuffle->owners);
    free(shuffle->encoded);
    free(shuffle);
}

const char *barge_shuffle_id(const barge_shuffle *shuffle)
{
    return shuffle->id;
}

const char *barge_shuffle_name(const barge_shuffle *shuffle)
{
    return shuffle->spec.name;
}

uint32_t barge_shuffle_num_partitions(const barge_shuffle *shuffle)
{
    return shuffle->spec.partitions;
}

uint32_t barge_shuffle_num_maps(const barge_shuffle *shuffle)
{
    return shuffle->spec.maps;
}

uint32_t barge_shuffle_num_replicas(const barge_shuffle *shuffle)
{
    return shuffle->spec.replicas;
}

const char *barge_shuffle_owner(const barge_shuffle *shuffle, uint32_t partition)
{
    return partition < shuffle->spec.partitions ? shuffle->holders[shuffle->owners[partition]]
                                                : NULL;
}

const char *barge_shuffle_decider(const barge_shuffle *shuffle)
{
    return shuffle->decider;
}
