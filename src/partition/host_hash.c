/* The host's hashing: a batch of rows at a time, in loops that the compiler turns into vector code
 * once for each instruction set. */
#include "partition/kernels.h"

#include "kernels/partition_hash.h"

#include <stdatomic.h>

/* Loops of a fixed length are vectorised even at -O2. */
#define BLOCK 64

static atomic_int vector_limit = BG_VECTORS_AVX512;

void bg_partition_limit_vectors(bg_vectors widest)
{
    atomic_store(&vector_limit, widest);
}

bg_vectors bg_host_vectors(void)
{
    bg_vectors widest = BG_VECTORS_BASELINE;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2"))
        widest = BG_VECTORS_AVX2;
    if (widest && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl"))
        widest = BG_VECTORS_AVX512;
#endif
    return (bg_vectors)bg_lesser(widest, (uint64_t)atomic_load(&vector_limit));
}

/* Hashes a block of numbers, each from its own seed. */
BG_EXPANDED void hash_numbers(const uint8_t *restrict values, uint64_t width, bool is_float,
                              uint32_t *restrict hashes)
{
    for (uint64_t i = 0; i < BLOCK; i++) {
        uint64_t number = bg_part_load(values + i * width, width);
        number = is_float ? bg_canonical_float(number, width) : number;
        hashes[i] =
            width == 8 ? bg_murmur_8(hashes[i], number) : bg_murmur_4(hashes[i], (uint32_t)number);
    }
}

/* Adds a block of a key for which bg_is_plain_number holds, from position `at`. */
BG_EXPANDED void add_numbers(const bg_part_job *job, const bg_part_array *array, uint32_t key,
                             uint64_t at, uint32_t *restrict hashes)
{
    const bg_part_field *field = &job->fields[job->keys[key]];
    const uint8_t *values = array->values + at * field->width;
    uint32_t own[BLOCK], seed_mask = job->is_cudf ? 0 : UINT32_MAX;
    for (uint32_t i = 0; i < BLOCK; i++)
        own[i] = hashes[i] & seed_mask;
    if (field->value == BG_VALUE_FLOAT && field->width == 8)
        hash_numbers(values, 8, true, own);
    else if (field->value == BG_VALUE_FLOAT)
        hash_numbers(values, 4, true, own);
    else if (field->width == 8)
        hash_numbers(values, 8, false, own);
    else
        hash_numbers(values, 4, false, own);
    if (array->validity) {
        uint64_t valid = bg_part_load(array->validity + at / 8, 8) >> at % 8;
        if (at % 8)
            valid |= (uint64_t)array->validity[at / 8 + 8] << (64 - at % 8);
        for (uint64_t nulls = ~valid; nulls; nulls &= nulls - 1) {
            int i = __builtin_ctzll(nulls);
            own[i] = job->is_cudf ? BG_CUDF_NULL : hashes[i];
        }
    }
    if (job->is_cudf && key)
        for (uint32_t i = 0; i < BLOCK; i++)
            own[i] = bg_cudf_fold(hashes[i], own[i]);
    memcpy(hashes, own, sizeof own);
}

static void add_any_key(const bg_part_job *job, const bg_part_array *arrays, uint32_t key,
                        uint64_t row, uint32_t count, uint32_t *hashes)
{
    for (uint32_t i = 0; i < count; i++)
        hashes[i] = bg_hash_key(job, arrays, key, row + i, hashes[i]);
}

/* Gives partitions if the job has a modulus, and else hashes. */
BG_EXPANDED void hash_batch(const bg_part_job *job, const bg_part_array *arrays, uint64_t row,
                            uint32_t count, uint32_t *restrict hashes)
{
    for (uint32_t *block = hashes; block < hashes + count; block += BLOCK)
        for (uint32_t i = 0; i < BLOCK; i++)
            block[i] = BG_SPARK_SEED;
    for (uint32_t key = 0; key < job->num_keys; key++) {
        const bg_part_array *array = &arrays[job->keys[key]];
        uint32_t done = 0;
        if (bg_is_plain_number(&job->fields[job->keys[key]]))
            for (; done + BLOCK <= count; done += BLOCK)
                add_numbers(job, array, key, array->first + row + done, hashes + done);
        add_any_key(job, arrays, key, row + done, count - done, hashes + done);
    }
    bg_part_modulus modulus = job->modulus;
    for (uint32_t *block = hashes; modulus.count && block < hashes + count; block += BLOCK)
        for (uint32_t i = 0; i < BLOCK; i++)
            block[i] = bg_partition_of_hash(modulus, block[i]);
}

BG_FOR_AVX512 static void hash_with_avx512(const bg_part_job *job, const bg_part_array *arrays,
                                           uint64_t row, uint32_t count, uint32_t *hashes)
{
    hash_batch(job, arrays, row, count, hashes);
}

BG_FOR_AVX2 static void hash_with_avx2(const bg_part_job *job, const bg_part_array *arrays,
                                       uint64_t row, uint32_t count, uint32_t *hashes)
{
    hash_batch(job, arrays, row, count, hashes);
}

static void hash_with_any(const bg_part_job *job, const bg_part_array *arrays, uint64_t row,
                          uint32_t count, uint32_t *hashes)
{
    bg_vectors vectors = bg_host_vectors();
    if (vectors == BG_VECTORS_AVX512)
        hash_with_avx512(job, arrays, row, count, hashes);
    else if (vectors == BG_VECTORS_AVX2)
        hash_with_avx2(job, arrays, row, count, hashes);
    else
        hash_batch(job, arrays, row, count, hashes);
}

void bg_host_partitions(const bg_part_job *job, const bg_part_tile *tile, uint32_t first,
                        uint32_t count, uint32_t *ids)
{
    uint64_t row = tile->start + first;
    if (job->rule == BG_BY_HASH) {
        hash_with_any(job, tile->arrays, tile->in_chunk + first, count, ids);
    } else if (job->rule == BG_BY_IDS) {
        /* With a copy, the compiler knows that writing the ids does not change the job. */
        const bg_part_job own = *job;
        for (uint32_t i = 0; i < count; i++)
            ids[i] = bg_partition_of_id(&own, row + i);
    } else {
        uint32_t partition = bg_part_search(job->bounds, job->num_partitions, row);
        for (uint32_t i = 0; i < count; i++) {
            while (job->bounds[partition + 1] <= row + i)
                partition++;
            ids[i] = partition;
        }
    }
}

static void hash_on_host(const void *parameters)
{
    const bg_part_job *job = parameters;
    for (uint32_t stripe = 0; stripe < job->num_stripes; stripe++) {
        BG_EACH_TILE (tile, job, stripe) {
            for (uint32_t first = 0; first < tile.rows; first += BG_HOST_BATCH) {
                uint32_t hashes[BG_HOST_BATCH];
                uint32_t count = (uint32_t)bg_lesser(tile.rows - first, BG_HOST_BATCH);
                hash_with_any(job, tile.arrays, tile.in_chunk + first, count, hashes);
                memcpy(job->hashes + tile.start + first, hashes, count * sizeof *hashes);
            }
        }
    }
}

const bg_kernel bg_hash_kernels[] = {
    [BG_PART_USUAL] = {.name = "bg_partition_hash", .run_on_host = hash_on_host},
    [BG_PART_DEEP] = {.name = "bg_partition_hash_deep", .run_on_host = hash_on_host},
};
