/* A checksum finds the earlier dictionary, and then the bytes are compared. One group is looked at
 * at a time, so that of two that arrive together, the second finds the first. */
#include "daemon/shuffle/dictionaries.h"

#include "base/checked.h"
#include "base/checksum.h"
#include "pack/apart.h"
#include "store/build.h"

#define CHUNK (256 * BG_KIB)
/* Cutting copies the rest of a group, so it must free at least one part in so many. */
#define LEAST_SAVING 16
/* Later groups and their readers wait meanwhile. */
#define PATIENCE_FOR_MEMORY BG_SECOND

/* The earlier dictionary that one may equal. */
typedef struct candidate {
    const bg_stored_dictionary *earlier; /* NULL if there is none; its keeper is retained */
    bg_reading *reading; /* of the keeper; the last candidate's, if they have the same */
    bool is_equal;
} candidate;

typedef struct comparison {
    bg_stored_table *group;
    bg_pass pass;
    bg_reading *reading;
    candidate *candidates; /* for each of the group's dictionaries */
    bg_job job;
    bg_build rest;
    barge_error error;
} comparison;

static void finish(comparison *work, bg_stored_table *rest)
{
    bg_reading_close(work->reading);
    bg_stored_end_comparing(work->group, rest);
    bg_stored_unpin(rest);
    bg_stored_release(work->group);
    bg_gate_leave(&work->pass);
    free(work->candidates);
    free(work);
}

static barge_status copy_rest(bg_build *build, uint8_t *data, bg_writer *manifest, barge_error *err)
{
    const comparison *work = BG_CONTAINER(build, comparison, rest);
    const bg_stored_table *group = work->group;
    BG_SCOPED(bg_free_at) bool *keeps = bg_try_alloc(group->manifest.schema.num_fields, 1, err);
    if (!keeps)
        return BARGE_NO_SPACE;
    BG_EACH (each, group->dictionaries, group->num_dictionaries)
        keeps[each->key.field] = each->keeper == group;
    BG_TRY(bg_manifest_cut_dictionaries(&group->manifest, keeps, manifest, err));
    uint64_t start = 0;
    BG_EACH (each, group->dictionaries, group->num_dictionaries) {
        if (each->keeper == group)
            continue;
        uint64_t size = each->extent.offset - start;
        BG_TRY(bg_reading_read(work->reading, start, size, group->home, data, err));
        data += size;
        start = each->extent.offset + each->extent.size;
    }
    return bg_reading_read(work->reading, start, group->size - start, group->home, data, err);
}

static void rest_copied(bg_build *build, bg_stored_table *rest)
{
    finish(BG_CONTAINER(build, comparison, rest), rest);
}

/* Without the memory for that, the group keeps its own copies. */
static void cut(comparison *work, uint64_t saving)
{
    bg_stored_table *group = work->group;
    work->rest = (bg_build){.reservation = {.device = group->home,
                                            .deadline = bg_after(PATIENCE_FOR_MEMORY),
                                            .is_optional = true},
                            .block.size = group->size - saving,
                            .fill = copy_rest,
                            .done = rest_copied};
    bg_build_start(group->store, &work->rest);
}

/* Some bytes of a table, on the host: where they are, or else in `scratch`. NULL if that fails. */
static const uint8_t *look_at(const bg_stored_table *table, bg_reading *reading, uint64_t offset,
                              uint64_t size, uint8_t *scratch)
{
    if (bg_reading_is_in_memory(reading) && bg_is_host(bg_stored_device(table)))
        return bg_stored_data(table) + offset;
    barge_error error;
    return bg_reading_read_to_host(reading, offset, scratch, size, &error) ? NULL : scratch;
}

static bool are_equal(const comparison *work, bg_extent own, const candidate *other,
                      uint8_t *scratch)
{
    for (uint64_t at = 0; at < own.size; at += CHUNK) {
        uint64_t size = bg_min(own.size - at, CHUNK);
        const uint8_t *ours = look_at(work->group, work->reading, own.offset + at, size, scratch);
        const uint8_t *theirs = look_at(other->earlier->keeper, other->reading,
                                        other->earlier->extent.offset + at, size, scratch + CHUNK);
        if (!ours || !theirs || memcmp(ours, theirs, size) != 0)
            return false;
    }
    return true;
}

static void compare(bg_job *job)
{
    comparison *work = BG_CONTAINER(job, comparison, job);
    BG_SCOPED(bg_pooled_free_at) bg_pooled *scratch = NULL;
    if (bg_pooled_create(bg_host(), 2, CHUNK, &scratch, &work->error) != BARGE_OK)
        return;
    for (size_t i = 0; i < work->group->num_dictionaries; i++) {
        candidate *other = &work->candidates[i];
        other->is_equal = other->earlier && are_equal(work, work->group->dictionaries[i].extent,
                                                      other, scratch->data);
    }
}

static void compared(bg_job *job)
{
    comparison *work = BG_CONTAINER(job, comparison, job);
    bg_stored_table *group = work->group;
    const bg_reading *closed = NULL;
    uint64_t saving = 0;
    for (size_t i = 0; i < group->num_dictionaries; i++) {
        const candidate *other = &work->candidates[i];
        if (other->is_equal) {
            bg_stored_set_equal(&group->dictionaries[i], other->earlier);
            saving += group->dictionaries[i].extent.size;
        }
        if (!other->earlier)
            continue;
        if (other->reading != closed)
            bg_reading_close(other->reading);
        closed = other->reading;
        bg_stored_release(other->earlier->keeper);
    }
    if (saving && saving >= group->size / LEAST_SAVING)
        cut(work, saving);
    else
        finish(work, NULL);
}

static void take_checksums(bg_job *job)
{
    comparison *work = BG_CONTAINER(job, comparison, job);
    BG_SCOPED(bg_pooled_free_at) bg_pooled *scratch = NULL;
    if (bg_pooled_create(bg_host(), 1, CHUNK, &scratch, &work->error) != BARGE_OK)
        return;
    BG_EACH (each, work->group->dictionaries, work->group->num_dictionaries) {
        for (uint64_t at = 0; at < each->extent.size; at += CHUNK) {
            uint64_t size = bg_min(each->extent.size - at, CHUNK);
            const uint8_t *bytes =
                look_at(work->group, work->reading, each->extent.offset + at, size, scratch->data);
            uint64_t sums[] = {each->key.checksum, bytes ? bg_checksum(bytes, size) : 0};
            each->key.checksum = bg_checksum(sums, sizeof sums);
        }
    }
}

static void find_candidates(bg_job *job)
{
    comparison *work = BG_CONTAINER(job, comparison, job);
    bg_stored_table *group = work->group;
    const candidate *last = NULL;
    work->candidates = bg_alloc(group->num_dictionaries, sizeof *work->candidates);
    for (size_t i = 0; i < group->num_dictionaries; i++) {
        candidate *other = &work->candidates[i];
        other->earlier =
            bg_map_get(&group->store->dictionaries, BG_KEY(group->dictionaries[i].key));
        if (!other->earlier)
            continue;
        bg_stored_table *keeper = bg_stored_retain(other->earlier->keeper);
        other->reading =
            last && last->earlier->keeper == keeper ? last->reading : bg_reading_open(keeper);
        last = other;
    }
    if (last)
        bg_job_start(group->store->loop, &work->job, compare, compared);
    else
        finish(work, NULL);
}

static void take_turn(bg_pass *pass, bool is_admitted)
{
    comparison *work = BG_CONTAINER(pass, comparison, pass);
    bg_stored_table *group = work->group;
    BG_ASSERT(is_admitted);
    if (group->references == 1) {
        finish(work, NULL);
        return;
    }
    work->reading = bg_reading_open(group);
    bg_job_start(group->store->loop, &work->job, take_checksums, find_candidates);
}

void bg_share_dictionaries(bg_gate *gate, bg_stored_table *group, uint64_t shuffle)
{
    if (!bg_stored_begin_comparing(group, shuffle))
        return;
    comparison *work = BG_NEW(comparison);
    work->group = bg_stored_retain(group);
    gate->loop = group->store->loop;
    if (bg_gate_enter(gate, &work->pass, 1, BG_NEVER, take_turn))
        take_turn(&work->pass, true);
}
