/* The host's loops for the common columns. A large output is written past the caches, which saves
 * reading each of its lines first. */
#include "partition/host_tile.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

/* Shorter runs would mostly write parts of lines, which is slow past the caches. */
#define LEAST_STREAM 128
#define BUFFER_SIZE 4096
/* A string up to this long is copied as if it had this length, which takes no branch. */
#define SHORT_STRING 64
#define STRINGS_AHEAD 16
#define RUNS_AHEAD 4
#define MOST_OUTPUT_AHEAD 1024

static bool should_stream(const bg_part_job *job, const bg_sorted_tile *sorted, uint64_t size)
{
    return job->bypass_cache && size >= (uint64_t)LEAST_STREAM * sorted->num_runs;
}

/* Starts to fetch the lines that a later run will write through the caches, with rows of `bits`
 * bits. Stores retire in order, so each that misses would hold up the rest. */
static inline void fetch_output(const bg_part_job *job, const bg_sorted_tile *sorted,
                                const bg_run *run, uint32_t output, uint64_t bits)
{
    if (sorted->runs + sorted->num_runs - run <= RUNS_AHEAD)
        return;
    run += RUNS_AHEAD;
    const uint8_t *start = bg_part_target_of(job, output, run->partition) + run->row * bits / 8;
    uint64_t size = bg_lesser(run->count * bits / 8, MOST_OUTPUT_AHEAD);
    for (uint64_t at = 0; at < size; at += BG_CACHE_LINE)
        __builtin_prefetch(start + at, 1);
    __builtin_prefetch(start + size, 1);
}

BG_EXPANDED void gather(uint8_t *restrict to, const uint8_t *restrict from, const uint16_t *order,
                        uint32_t count, uint64_t width)
{
#pragma GCC unroll 4
    for (uint32_t i = 0; i < count; i++)
        memcpy(to + i * width, from + order[i] * width, width);
}

static void gather_any_width(uint8_t *to, const uint8_t *from, const uint16_t *order,
                             uint32_t count, uint64_t width)
{
    if (width == 8)
        gather(to, from, order, count, 8);
    else if (width == 4)
        gather(to, from, order, count, 4);
    else if (width == 2)
        gather(to, from, order, count, 2);
    else if (width == 1)
        gather(to, from, order, count, 1);
    else if (width == 16)
        gather(to, from, order, count, 16);
    else
        gather(to, from, order, count, width);
}

#ifdef __x86_64__

void bg_finish_writes(void)
{
    _mm_sfence();
}

/* Gathers 16 bytes of values whose width is 4, 8 or 16. Loads of single values outrun the gather
 * instructions on most processors. */
BG_EXPANDED __m128i gather_vector(const uint8_t *from, const uint16_t *order, uint64_t width)
{
#define VALUE(type, i) ((type)bg_part_load(from + order[i] * width, width))
    if (width == 4)
        return _mm_set_epi32(VALUE(int, 3), VALUE(int, 2), VALUE(int, 1), VALUE(int, 0));
    if (width == 8)
        return _mm_set_epi64x(VALUE(long long, 1), VALUE(long long, 0));
    return _mm_loadu_si128((const __m128i *)(from + *order * width));
#undef VALUE
}

BG_EXPANDED void stream_value(uint8_t *to, const uint8_t *from, uint64_t width)
{
    if (width == 4)
        _mm_stream_si32((int *)to, (int)bg_part_load(from, 4));
    else if (width == 8)
        _mm_stream_si64((long long *)to, (long long)bg_part_load(from, 8));
    else
        _mm_stream_si128((__m128i *)to, _mm_loadu_si128((const __m128i *)from));
}

BG_EXPANDED void stream_gathered(uint8_t *to, const uint8_t *from, const uint16_t *order,
                                 uint32_t count, uint64_t width, uintptr_t *ahead)
{
    const uint16_t *end = order + count;
    uintptr_t next = *ahead, start = (uintptr_t)to;
    for (; order < end && (uintptr_t)to % sizeof(__m128i); order++, to += width)
        stream_value(to, from + *order * width, width);
    for (; (uint64_t)(end - order) >= BG_CACHE_LINE / width; order += BG_CACHE_LINE / width) {
        bg_fetch_ahead(&next);
#pragma GCC unroll 4
        for (uint64_t at = 0; at < BG_CACHE_LINE; at += sizeof(__m128i))
            _mm_stream_si128((__m128i *)(to + at), gather_vector(from, order + at / width, width));
        to += BG_CACHE_LINE;
    }
    for (; order < end; order++, to += width)
        stream_value(to, from + *order * width, width);
    bg_fetch_ahead(&next);
    *ahead += (uintptr_t)to - start;
}

/* False if there is no such loop for this width. */
static bool try_streaming(uint8_t *to, const uint8_t *from, const uint16_t *order, uint32_t count,
                          uint64_t width, uintptr_t *ahead)
{
    if (width == 8)
        stream_gathered(to, from, order, count, 8, ahead);
    else if (width == 4)
        stream_gathered(to, from, order, count, 4, ahead);
    else if (width == 16)
        stream_gathered(to, from, order, count, 16, ahead);
    return width == 4 || width == 8 || width == 16;
}

/* Writes whole lines past the caches, and what is left at either end into them. */
static void stream_bytes(uint8_t *to, const uint8_t *from, uint64_t size, uintptr_t *ahead)
{
    uint64_t done = bg_lesser((0 - (uintptr_t)to) % BG_CACHE_LINE, size);
    memcpy(to, from, done);
    for (; size - done >= BG_CACHE_LINE; done += BG_CACHE_LINE) {
        bg_fetch_ahead(ahead);
#pragma GCC unroll 4
        for (uint64_t at = done; at < done + BG_CACHE_LINE; at += sizeof(__m128i))
            stream_value(to + at, from + at, sizeof(__m128i));
    }
    memcpy(to + done, from + done, size - done);
}

#else

void bg_finish_writes(void)
{
}

static bool try_streaming(uint8_t *to, const uint8_t *from, const uint16_t *order, uint32_t count,
                          uint64_t width, uintptr_t *ahead)
{
    (void)to, (void)from, (void)order, (void)count, (void)width, (void)ahead;
    return false;
}

static void stream_bytes(uint8_t *to, const uint8_t *from, uint64_t size, uintptr_t *ahead)
{
    (void)ahead;
    memcpy(to, from, size);
}

#endif

static void write_bytes(uint8_t *to, const uint8_t *from, uint64_t size, bool streams,
                        uintptr_t *ahead)
{
    if (streams && size >= LEAST_STREAM)
        stream_bytes(to, from, size, ahead);
    else if (size)
        memcpy(to, from, size);
}

void bg_gather_fixed(const bg_part_job *job, bg_sorted_tile *sorted, const bg_part_task *task)
{
    uint64_t width = task->width * task->scale;
    const uint8_t *from = bg_values_in_tile(&sorted->tile, task);
    bool streams = should_stream(job, sorted, sorted->tile.rows * width);
    for (const bg_run *run = sorted->runs; run < sorted->runs + sorted->num_runs; run++) {
        uint8_t *to = bg_part_target_of(job, task->output, run->partition) + run->row * width;
        const uint16_t *order = sorted->order + run->start;
        if (run->count > 1 && order[run->count - 1] - order[0] + 1u == run->count) {
            write_bytes(to, from + order[0] * width, run->count * width, streams, &sorted->ahead);
        } else if (streams && width >= BUFFER_SIZE / 8) {
            for (uint32_t i = 0; i < run->count; i++)
                stream_bytes(to + i * width, from + order[i] * width, width, &sorted->ahead);
        } else if (!streams || !try_streaming(to, from, order, run->count, width, &sorted->ahead)) {
            fetch_output(job, sorted, run, task->output, 8 * width);
            gather_any_width(to, from, order, run->count, width);
        }
    }
}

/* Gathers up to 32 bits: bit i of the result is bit `first + order[i]` of `from`. */
BG_EXPANDED uint32_t gather_word(const uint8_t *from, uint64_t first, const uint16_t *order,
                                 uint32_t count)
{
    uint32_t bits = 0;
    for (uint32_t i = 0; i < count; i++)
        bits |= (uint32_t)bg_part_bit(from, first + order[i]) << i;
    return bits;
}

#ifdef __x86_64__
/* The same for 16 bits at a time. Each load is of the aligned word that holds the bit, within a
 * copy of the tile's bitmap. */
BG_FOR_AVX512 static uint32_t gather_word_with_avx512(const uint32_t *words, uint32_t first,
                                                      const uint16_t *order, uint32_t count)
{
    uint32_t wanted = UINT32_MAX >> (32 - count), bits = 0;
    for (uint32_t done = 0; done < count; done += 16) {
        __mmask16 mask = (__mmask16)(wanted >> done);
        __m512i at =
            _mm512_add_epi32(_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(mask, order + done)),
                             _mm512_set1_epi32((int)first));
        __m512i found = _mm512_i32gather_epi32(_mm512_srli_epi32(at, 5), words, 4);
        found = _mm512_rorv_epi32(found, at);
        bits |= (uint32_t)_mm512_mask_test_epi32_mask(mask, found, _mm512_set1_epi32(1)) << done;
    }
    return bits;
}
#else
#define gather_word_with_avx512(words, ...) gather_word((const uint8_t *)(words), __VA_ARGS__)
#endif

void bg_gather_bits(const bg_part_job *job, const bg_sorted_tile *sorted, const bg_part_task *task)
{
    const bg_part_array *array = &sorted->tile.arrays[task->field];
    const uint8_t *from = bg_part_bitmap(task, array);
    uint64_t start = array->first + sorted->tile.in_chunk;
    uint32_t words[BG_HOST_TILE / 32 + 1], first = start % 8;
    uint32_t size = (first + sorted->tile.rows + 7) / 8;
    words[(size - 1) / 4] = 0;
    if (from)
        memcpy(words, from + start / 8, size);
    bool has_avx512 = bg_host_vectors() == BG_VECTORS_AVX512;
    for (const bg_run *run = sorted->runs; run < sorted->runs + sorted->num_runs; run++) {
        uint8_t *to = bg_part_target_of(job, task->output, run->partition);
        const uint16_t *order = sorted->order + run->start;
        fetch_output(job, sorted, run, task->output, 1);
        for (uint32_t done = 0, count; done < run->count; done += count) {
            count = (uint32_t)bg_lesser(run->count - done, 32 - (run->row + done) % 32);
            uint32_t bits = UINT32_MAX >> (32 - count);
            if (from && has_avx512)
                bits = gather_word_with_avx512(words, first, order + done, count);
            else if (from)
                bits = gather_word((const uint8_t *)words, first, order + done, count);
            bg_part_set_bits(to, run->row + done, bits);
        }
    }
}

/* A tile's strings, and where those of one run go. */
typedef struct string_run {
    const uint8_t *offsets, *data;
    bg_part_range bytes; /* of the whole tile, and checked */
    bg_part_cursor cursor;
    uint32_t readable; /* rows of the order, from the run's first to the tile's last */
    bool streams;
} string_run;

/* Collects short strings in a buffer, and writes that out in whole lines. Returns the fault. */
BG_EXPANDED bg_part_fault copy_strings(string_run *strings, const uint16_t *order, uint32_t count,
                                       uint64_t width, uintptr_t *ahead)
{
    uint8_t buffer[BUFFER_SIZE + SHORT_STRING];
    const uint8_t *offsets = strings->offsets, *data = strings->data;
    uint8_t *ends = strings->cursor.first + (strings->cursor.items.lo + 1) * width;
    uint64_t position = strings->cursor.payload.lo, limit = strings->cursor.payload.hi, held = 0;
    bg_part_range bytes = strings->bytes;
    for (uint32_t i = 0; i < count; i++) {
        uint16_t later = order[bg_lesser(i + STRINGS_AHEAD, strings->readable - 1)];
        uintptr_t wanted = (uintptr_t)data + bg_part_offset(offsets, later, width);
        __builtin_prefetch((const void *)wanted);
        __builtin_prefetch((const void *)(wanted + SHORT_STRING - 1));
        uint64_t lo = bg_part_offset(offsets, order[i], width);
        uint64_t hi = bg_part_offset(offsets, order[i] + 1, width), size = hi - lo;
        if (size && (lo < bytes.lo || lo > hi || hi > bytes.hi))
            return BG_PART_FAULT_OFFSETS;
        if (size > limit - position)
            return BG_PART_FAULT_CHANGED;
        bool is_short = size <= SHORT_STRING && lo < bytes.hi && bytes.hi - lo >= SHORT_STRING;
        if (is_short) {
            memcpy(buffer + held, data + lo, SHORT_STRING);
            held += size;
        } else if (size && size <= BUFFER_SIZE - held) {
            memcpy(buffer + held, data + lo, size);
            held += size;
        } else if (size) {
            uint8_t *to = strings->cursor.second + position;
            write_bytes(to - held, buffer, held, strings->streams, ahead);
            write_bytes(to, data + lo, size, strings->streams, ahead);
            held = 0;
        }
        position += size;
        bg_write_integer(ends, i, (uint32_t)width, position);
        if (held >= BUFFER_SIZE) {
            write_bytes(strings->cursor.second + position - held, buffer, held, strings->streams,
                        ahead);
            held = 0;
        }
    }
    write_bytes(strings->cursor.second + position - held, buffer, held, strings->streams, ahead);
    strings->cursor.payload.lo = position;
    return BG_PART_FAULT_NONE;
}

BG_EXPANDED void gather_strings(const bg_part_job *job, bg_sorted_tile *sorted,
                                const bg_part_task *task)
{
    const bg_part_tile *tile = &sorted->tile;
    const bg_part_array *array = &tile->arrays[task->field];
    uint64_t first = array->first + tile->in_chunk;
    bg_part_range items = {.lo = first, .hi = first + tile->rows};
    string_run strings = {.offsets = bg_values_in_tile(tile, task), .data = array->data};
    strings.bytes = bg_part_string_range(job, array, task->field, task->width, items);
    strings.streams = should_stream(job, sorted, strings.bytes.hi - strings.bytes.lo);
    for (const bg_run *run = sorted->runs; run < sorted->runs + sorted->num_runs; run++) {
        strings.cursor = bg_part_cursor_of(job, task, run->partition);
        strings.cursor.items.lo = run->row;
        fetch_output(job, sorted, run, task->output, 8 * task->width);
        strings.readable = tile->rows - run->start;
        strings.cursor.payload =
            bg_part_unclaimed(job, task->payload, run->partition, tile->stripe);
        const uint16_t *order = sorted->order + run->start;
        __builtin_prefetch(
            (const void *)((uintptr_t)strings.cursor.second + strings.cursor.payload.lo), 1);
        bg_part_fault fault = task->width == 4
                                  ? copy_strings(&strings, order, run->count, 4, &sorted->ahead)
                                  : copy_strings(&strings, order, run->count, 8, &sorted->ahead);
        if (fault)
            bg_part_report(job, fault, task->field);
        bg_part_cell_of(job, task->payload, run->partition, tile->stripe)->left =
            strings.cursor.payload.hi - strings.cursor.payload.lo;
    }
}

BG_FOR_AVX512 static void gather_strings_with_avx512(const bg_part_job *job, bg_sorted_tile *sorted,
                                                     const bg_part_task *task)
{
    gather_strings(job, sorted, task);
}

void bg_gather_strings(const bg_part_job *job, bg_sorted_tile *sorted, const bg_part_task *task)
{
    if (bg_host_vectors() == BG_VECTORS_AVX512)
        gather_strings_with_avx512(job, sorted, task);
    else
        gather_strings(job, sorted, task);
}
