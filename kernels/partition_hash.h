/* Spark's and libcudf's row hashes, on the host and on a GPU. docs/hashing.md defines them. */
#ifndef BG_KERNELS_PARTITION_HASH_H
#define BG_KERNELS_PARTITION_HASH_H

#include "kernels/partition_read.h"

#define BG_SPARK_SEED 42u
#define BG_CUDF_NULL 0xffffffffu

BG_HD uint32_t bg_murmur_scramble(uint32_t block)
{
    block *= 0xcc9e2d51u;
    return (block << 15 | block >> 17) * 0x1b873593u;
}

BG_HD uint32_t bg_murmur_round(uint32_t hash, uint32_t block)
{
    hash ^= bg_murmur_scramble(block);
    return (hash << 13 | hash >> 19) * 5 + 0xe6546b64u;
}

BG_HD uint32_t bg_murmur_finish(uint32_t hash, uint32_t size)
{
    hash ^= size;
    hash = (hash ^ hash >> 16) * 0x85ebca6bu;
    hash = (hash ^ hash >> 13) * 0xc2b2ae35u;
    return hash ^ hash >> 16;
}

BG_HD uint32_t bg_murmur_4(uint32_t seed, uint32_t value)
{
    return bg_murmur_finish(bg_murmur_round(seed, value), 4);
}

BG_HD uint32_t bg_murmur_8(uint32_t seed, uint64_t value)
{
    return bg_murmur_finish(
        bg_murmur_round(bg_murmur_round(seed, (uint32_t)value), (uint32_t)(value >> 32)), 8);
}

/* Spark departs from MurmurHash3 here: each byte of the tail is a block of its own. */
BG_HD uint32_t bg_spark_tail(uint32_t hash, uint8_t byte)
{
    return bg_murmur_round(hash, (uint32_t)(int32_t)(int8_t)byte);
}

BG_HD uint32_t bg_murmur_bytes(uint32_t hash, bg_part_buffer bytes, bool is_cudf)
{
    uint64_t at = 0;
    uint32_t tail = 0;
    BG_NOT_UNROLLED
    for (; at + 4 <= bytes.size; at += 4)
        hash = bg_murmur_round(hash, (uint32_t)bg_part_load(bytes.data + at, 4));
    BG_NOT_UNROLLED
    for (; at < bytes.size; at++) {
        if (is_cudf)
            tail |= (uint32_t)bytes.data[at] << at % 4 * 8;
        else
            hash = bg_spark_tail(hash, bytes.data[at]);
    }
    return bg_murmur_finish(hash ^ bg_murmur_scramble(tail), (uint32_t)bytes.size);
}

/* Hashes a little-endian integer as the shortest big-endian bytes that keep its sign. */
BG_HD uint32_t bg_spark_long_decimal(uint32_t hash, const uint8_t *bytes, uint32_t size)
{
    BG_NOT_UNROLLED
    while (size > 1 && bytes[size - 1] == (bytes[size - 2] & 0x80 ? 0xff : 0))
        size--;
    uint32_t left = size;
    BG_NOT_UNROLLED
    for (; left >= 4; left -= 4)
        hash = bg_murmur_round(hash, bytes[left - 1] | bytes[left - 2] << 8 |
                                         bytes[left - 3] << 16 | (uint32_t)bytes[left - 4] << 24);
    BG_NOT_UNROLLED
    while (left)
        hash = bg_spark_tail(hash, bytes[--left]);
    return bg_murmur_finish(hash, size);
}

/* Gives both zeros one bit pattern, and all NaNs one. */
BG_HD uint64_t bg_canonical_float(uint64_t bits, uint64_t width)
{
    uint64_t infinity = width == 8 ? 0x7ff0000000000000u : width == 4 ? 0x7f800000u : 0x7c00u;
    uint64_t nan = width == 8 ? 0x7ff8000000000000u : width == 4 ? 0x7fc00000u : 0x7e00u;
    uint64_t magnitude = bits & (((uint64_t)1 << (8 * width - 1)) - 1);
    return magnitude > infinity ? nan : magnitude ? bits : 0;
}

BG_HD uint32_t bg_cudf_fold(uint32_t hash, uint32_t next)
{
    return hash ^ (next + 0x9e3779b9u + (hash << 6) + (hash >> 2));
}

/* Hashes a number that is stored in `width` bytes and has been widened to 64 bits. */
BG_HD uint32_t bg_hash_number(uint32_t seed, uint64_t number, uint64_t width, bg_part_value value,
                              bool is_cudf)
{
    if (value == BG_VALUE_FLOAT)
        number = bg_canonical_float(number, width);
    if (is_cudf && width < 4) {
        uint32_t tail = (uint32_t)number & (width == 1 ? 0xffu : 0xffffu);
        return bg_murmur_finish(seed ^ bg_murmur_scramble(tail), (uint32_t)width);
    }
    bool is_long = value == BG_VALUE_SHORT_DECIMAL || (value == BG_VALUE_UNSIGNED && width == 4);
    return width == 8 || (is_long && !is_cudf) ? bg_murmur_8(seed, number)
                                               : bg_murmur_4(seed, (uint32_t)number);
}

/* Whether both hashes take a field's values as the 4 or 8 bytes that they are stored in. */
BG_HD bool bg_is_plain_number(const bg_part_field *field)
{
    if (field->shape != BG_SHAPE_LEAF || (field->width != 4 && field->width != 8))
        return false;
    return field->value == BG_VALUE_SIGNED || field->value == BG_VALUE_FLOAT ||
           (field->width == 8 &&
            (field->value == BG_VALUE_UNSIGNED || field->value == BG_VALUE_SHORT_DECIMAL));
}

/* Whether a key's values can be loaded as integers and hashed, with nothing to check. */
BG_HD bool bg_is_bare_integer(const bg_part_field *field, const bg_part_array *array)
{
    return bg_is_plain_number(field) && field->value != BG_VALUE_FLOAT && !array->validity &&
           !((uintptr_t)array->values & (field->width - 1));
}

/* Hashes a leaf's value, which is not null. */
BG_HD uint32_t bg_hash_leaf(const bg_part_job *job, const bg_part_array *array, uint32_t field,
                            uint64_t at, uint32_t seed)
{
    bg_part_value value = (bg_part_value)job->fields[field].value;
    uint64_t width = job->fields[field].width;
    bg_part_buffer bytes = {NULL, 0};
    if (value == BG_VALUE_BYTES) {
        bg_part_range item = {at, at + 1};
        bg_part_range range = bg_part_string_range(job, array, field, width, item);
        bytes.size = range.hi - range.lo;
        bytes.data = bytes.size ? array->data + range.lo : NULL;
    } else if (value == BG_VALUE_VIEW) {
        bytes = bg_part_view(job, array, field, at);
    } else if (value == BG_VALUE_BIT || value == BG_VALUE_BYTE_BOOL) {
        bool is_set = value == BG_VALUE_BIT ? bg_part_bit(array->values, at) : array->values[at];
        return bg_hash_number(seed, is_set, 1, value, job->is_cudf);
    } else if (value == BG_VALUE_FIXED_BYTES || (job->is_cudf && width > 8)) {
        bytes.size = width;
        bytes.data = width ? array->values + at * width : NULL;
    } else if (value == BG_VALUE_LONG_DECIMAL && !job->is_cudf) {
        return bg_spark_long_decimal(seed, array->values + at * width, (uint32_t)width);
    } else {
        const uint8_t *from = array->values + at * width;
        width = bg_lesser(width, 8);
        uint64_t number = value == BG_VALUE_UNSIGNED || value == BG_VALUE_FLOAT
                              ? bg_part_load(from, width)
                              : bg_part_load_signed(from, width);
        return bg_hash_number(seed, number, width, value, job->is_cudf);
    }
    return bg_murmur_bytes(seed, bytes, job->is_cudf);
}

/* Follows dictionaries, runs and unions to the item that holds the value. False if it is null. */
BG_HD bool bg_find_value(const bg_part_job *job, const bg_part_array *arrays, uint32_t *field,
                         uint64_t *at)
{
    while (bg_part_is_valid(&arrays[*field], *at)) {
        const bg_part_field *record = &job->fields[*field];
        uint32_t child = *field + 1;
        if (record->shape < BG_SHAPE_SPARSE_UNION)
            return record->shape != BG_SHAPE_LEAF || record->value != BG_VALUE_NULL;
        if (record->shape == BG_SHAPE_RUN_END) {
            child++;
        } else if (record->shape != BG_SHAPE_DICTIONARY) {
            uint8_t type_id = arrays[*field].values[*at];
            while (child < record->end && job->fields[child].type_id != type_id)
                child = job->fields[child].end;
            if (child == record->end) {
                bg_part_report(job, BG_PART_FAULT_TYPE_ID, *field);
                return false;
            }
        }
        bg_part_range item = {*at, *at + 1};
        item = bg_part_descend(job, arrays, *field, child, item);
        if (item.lo == item.hi)
            return false;
        *field = child;
        *at = item.lo;
    }
    return false;
}

/* Spark's hash of a list or a struct: its leaves, in order. A GPU's stack is too small to recurse.
 */
BG_HD uint32_t bg_hash_nested(const bg_part_job *job, const bg_part_array *arrays, uint32_t field,
                              uint64_t at, uint32_t hash)
{
    /* What is left of each open item: a list's positions, or for a struct the next child in `hi`
     * and its own position in `lo`. */
    bg_part_range rest[BG_PART_STACK_DEPTH + 1];
    uint32_t open[BG_PART_STACK_DEPTH + 1], height = 0;
    for (bool has_value = true;; has_value = bg_find_value(job, arrays, &field, &at)) {
        uint8_t shape = job->fields[field].shape;
        if (has_value && shape == BG_SHAPE_LEAF) {
            hash = bg_hash_leaf(job, &arrays[field], field, at, hash);
        } else if (has_value) {
            bg_part_range item = {at, at + 1}, children = {at, field + 1};
            rest[height] = shape == BG_SHAPE_STRUCT
                               ? children
                               : bg_part_descend(job, arrays, field, field + 1, item);
            open[height++] = field;
        }
        for (;; height--) {
            if (!height)
                return hash;
            const bg_part_field *parent = &job->fields[open[height - 1]];
            bg_part_range *left = &rest[height - 1];
            if (parent->shape == BG_SHAPE_STRUCT && left->hi < parent->end) {
                field = (uint32_t)left->hi;
                at = left->lo + arrays[field].offset;
                left->hi = job->fields[field].end;
                break;
            }
            if (parent->shape != BG_SHAPE_STRUCT && left->lo < left->hi) {
                field = open[height - 1] + 1;
                at = left->lo++;
                break;
            }
        }
    }
}

/* Adds the leaf that bg_find_value found for key number `key`, or the null, to `hash`. */
BG_HD uint32_t bg_hash_found(const bg_part_job *job, const bg_part_array *arrays, uint32_t key,
                             bool has_value, uint32_t field, uint64_t at, uint32_t hash)
{
    uint32_t own = job->is_cudf ? BG_CUDF_NULL : hash;
    if (has_value)
        own = bg_hash_leaf(job, &arrays[field], field, at, job->is_cudf ? 0 : hash);
    return job->is_cudf && key ? bg_cudf_fold(hash, own) : own;
}

/* Adds key number `key` of a chunk's row to `hash`, which starts as BG_SPARK_SEED. */
BG_HD uint32_t bg_hash_key(const bg_part_job *job, const bg_part_array *arrays, uint32_t key,
                           uint64_t row, uint32_t hash)
{
    uint32_t field = job->keys[key];
    uint64_t at = arrays[field].first + row;
    bool has_value = bg_find_value(job, arrays, &field, &at);
    if (has_value && job->fields[field].shape != BG_SHAPE_LEAF)
        return bg_hash_nested(job, arrays, field, at, hash);
    return bg_hash_found(job, arrays, key, has_value, field, at, hash);
}

/* The same for a key that holds no list and no struct, which takes no stack. */
BG_HD uint32_t bg_hash_leaf_key(const bg_part_job *job, const bg_part_array *arrays, uint32_t key,
                                uint64_t row, uint32_t hash)
{
    uint32_t field = job->keys[key];
    uint64_t at = arrays[field].first + row;
    bool has_value = bg_find_value(job, arrays, &field, &at);
    return bg_hash_found(job, arrays, key, has_value, field, at, hash);
}

BG_HD bg_part_modulus bg_part_modulus_of(uint32_t count, bool is_signed)
{
    uint32_t sign = is_signed ? 0x80000000u : 0;
    bg_part_modulus modulus = {count, UINT32_MAX / count, sign, (count - sign % count) % count};
    return modulus;
}

/* Flipping the sign bit adds 2^31 to a signed hash, which the bias takes off again. The quotient is
 * short by at most one. */
BG_HD uint32_t bg_partition_of_hash(bg_part_modulus modulus, uint32_t hash)
{
    hash ^= modulus.sign;
    uint32_t rest = hash - (uint32_t)((uint64_t)hash * modulus.reciprocal >> 32) * modulus.count;
    rest = (rest >= modulus.count ? rest - modulus.count : rest) + modulus.bias;
    return rest >= modulus.count ? rest - modulus.count : rest;
}

/* The partition that the job's ids give a row of the table. */
BG_HD uint32_t bg_partition_of_id(const bg_part_job *job, uint64_t row)
{
    uint64_t id = bg_part_integer(job->ids, row, job->id_width, job->ids_are_signed);
    if (id < job->num_partitions)
        return (uint32_t)id;
    bg_part_report(job, BG_PART_FAULT_ID, row);
    return 0;
}

#endif
