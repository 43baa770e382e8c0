#include "net/transfer/compress.h"

#include "base/checksum.h"
#include "device/device.h"

#include <blosc2.h>
#include <pthread.h>

/* A packed table's buffers start at multiples of this, so a cell has items of one size. */
#define CELL BG_ALIGNMENT
#define MAX_CELLS (BG_PEER_MAX_STAGED / CELL)
/* Shorter runs would cost more in calls and headers than their own item sizes gain. */
#define LEAST_RUN_CELLS 16
#define WIDEST_ITEM 32
/* Its copies stay in the processor's second cache. */
#define BLOCK_SIZE (128 * BG_KIB)
#define LEAST_SAVED_SHARE 16

/* The numbers of a Blosc2 header's `flags` that blosc2.h does not name. */
enum { EXTENDED = BLOSC_DOSHUFFLE | BLOSC_DOBITSHUFFLE, NOT_SPLIT = 0x10, FORMAT_SHIFT = 5 };

/* How a run starts, exactly as it lies in memory. */
typedef struct run_header {
    uint8_t version, codec_version, flags, item_size;
    uint32_t plain_size, block_size, size;
    uint8_t other_filters[BLOSC2_MAX_FILTERS - 1], filter;
    uint8_t codec, options[BLOSC2_MAX_FILTERS + 2], special;
} run_header;
_Static_assert(sizeof(run_header) == BLOSC_EXTENDED_HEADER_LENGTH, "Blosc2's header");

static void start_blosc(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, blosc2_init);
}

/* Blosc2 can also load plug-ins, read files and leave memory unwritten, if a header asks it to. */
static bool asks_only_to_decompress(const run_header *run)
{
    static const uint8_t zeros[sizeof run->options];
    unsigned format = run->flags >> FORMAT_SHIFT;
    unsigned others = run->flags & ~(BLOSC_MEMCPYED | NOT_SPLIT) & ((1u << FORMAT_SHIFT) - 1);
    return others == EXTENDED &&
           (format == BLOSC_LZ4_FORMAT || format == BLOSC_ZSTD_FORMAT ||
            (format == 0 && run->flags & BLOSC_MEMCPYED)) &&
           memcmp(run->other_filters, zeros, sizeof run->other_filters) == 0 &&
           run->filter <= BLOSC_SHUFFLE && memcmp(run->options, zeros, sizeof run->options) == 0 &&
           (run->special == 0 || run->special == BLOSC2_SPECIAL_ZERO << 4);
}

static run_header peek_run(bg_reader reader)
{
    run_header run;
    bg_get_into(&reader, &run, sizeof run);
    return run;
}

static barge_status check_runs(bg_reader runs, size_t size, barge_error *err)
{
    while (runs.left) {
        run_header run = peek_run(runs);
        if (run.size < sizeof run || run.size > runs.left || !run.plain_size ||
            !asks_only_to_decompress(&run))
            return bg_fail(err, BARGE_INVALID_INPUT, "it has a malformed header");
        if (run.plain_size > size)
            return bg_fail(err, BARGE_INVALID_INPUT, "it claims more bytes than were asked for");
        size -= run.plain_size;
        bg_get_raw(&runs, run.size);
    }
    return size ? bg_fail(err, BARGE_INVALID_INPUT, "it has fewer bytes than were asked for")
                : BARGE_OK;
}

/* Sets the cells that a buffer touches. `start` and `size` are the chunk's. */
static void mark(uint8_t *cells, bg_extent buffer, uint64_t start, uint64_t size,
                 uint64_t item_size)
{
    uint64_t from = bg_max(buffer.offset, start);
    uint64_t to = bg_min(buffer.offset + buffer.size, start + size);
    if (from >= to)
        return;
    size_t first = (from - start) / CELL, last = (to - 1 - start) / CELL;
    memset(cells + first, item_size && item_size <= WIDEST_ITEM ? (int)item_size : 1,
           last - first + 1);
}

static void find_item_sizes(const bg_manifest *manifest, uint64_t start, uint64_t size,
                            uint8_t *cells)
{
    memset(cells, 1, MAX_CELLS);
    for (uint32_t field = 0; manifest && field < manifest->schema.num_fields; field++)
        for (uint32_t slot = 1; slot < manifest->nodes[field].num_extents; slot++)
            mark(cells, bg_field_extent(manifest, field, slot), start, size,
                 bg_buffer_items_of(&manifest->schema.fields[field], slot, 0).width);
}

/* Returns 0 if it does not fit. */
static size_t compress_run(bg_compression codec, bg_bytes plain, uint8_t item_size, uint8_t *out,
                           size_t space)
{
    blosc2_cparams parameters = BLOSC2_CPARAMS_DEFAULTS;
    bool is_zstd = codec == BG_COMPRESSION_ZSTD;
    parameters.compcode = is_zstd ? BLOSC_ZSTD : BLOSC_LZ4;
    parameters.clevel = is_zstd ? 1 : 9; /* each codec's own level 1 */
    parameters.typesize = item_size;
    parameters.blocksize = BLOCK_SIZE;
    parameters.filters[BLOSC2_MAX_FILTERS - 1] = item_size > 1 ? BLOSC_SHUFFLE : BLOSC_NOFILTER;
    blosc2_context *context = space > sizeof(run_header) ? blosc2_create_cctx(parameters) : NULL;
    if (!context)
        return 0;
    int size = blosc2_compress_ctx(context, plain.data, (int32_t)plain.size, out, (int32_t)space);
    blosc2_free_ctx(context);
    return size > 0 ? (size_t)size : 0;
}

size_t bg_compress(bg_compression codec, bg_bytes plain, const bg_manifest *manifest,
                   uint64_t offset, uint8_t *out)
{
    BG_ASSERT(plain.size <= BG_PEER_MAX_STAGED);
    uint8_t cells[MAX_CELLS];
    uint64_t checksum;
    size_t used = sizeof checksum, space = plain.size - plain.size / LEAST_SAVED_SHARE;
    size_t num_cells = (plain.size + CELL - 1) / CELL;
    if (space <= used + sizeof(run_header))
        return 0;
    start_blosc();
    find_item_sizes(manifest, offset, plain.size, cells);
    for (size_t first = 0, end; first < num_cells; first = end) {
        end = bg_min(first + LEAST_RUN_CELLS, num_cells);
        while (end < num_cells && cells[end] == cells[end - 1])
            end++;
        bg_bytes run =
            bg_bytes_at(plain.data + first * CELL, bg_min(end * CELL, plain.size) - first * CELL);
        size_t size = compress_run(codec, run, cells[end - 1], out + used, space - used);
        if (!size)
            return 0;
        used += size;
    }
    bg_bytes runs = bg_bytes_at(out + sizeof checksum, used - sizeof checksum);
    checksum = bg_checksum(runs.data, runs.size);
    memcpy(out, &checksum, sizeof checksum);
    /* BLOSC_* variables override the parameters, and can so make what a receiver would refuse. */
    return check_runs(bg_read(runs), plain.size, NULL) == BARGE_OK ? used : 0;
}

static barge_status decompress_runs(bg_reader runs, uint8_t *out, barge_error *err)
{
    start_blosc();
    blosc2_context *context = blosc2_create_dctx(BLOSC2_DPARAMS_DEFAULTS);
    if (!context)
        return bg_fail(err, BARGE_NO_SPACE, "there is no memory to decompress it");
    bool is_sound = true;
    while (runs.left && is_sound) {
        run_header run = peek_run(runs);
        int size = blosc2_decompress_ctx(context, bg_get_raw(&runs, run.size).data,
                                         (int32_t)run.size, out, (int32_t)run.plain_size);
        is_sound = size == (int)run.plain_size;
        out += run.plain_size;
    }
    blosc2_free_ctx(context);
    return is_sound ? BARGE_OK : bg_fail(err, BARGE_INVALID_INPUT, "it does not decompress");
}

barge_status bg_decompress(bg_bytes compressed, uint64_t checksum, uint8_t *out, size_t size,
                           barge_error *err)
{
    bg_reader runs = bg_read(compressed);
    uint64_t claimed = bg_get_u64(&runs);
    if (runs.failed || claimed != bg_checksum(runs.at, runs.left))
        return bg_fail(err, BARGE_INVALID_INPUT, "it failed its checksum");
    BG_TRY(check_runs(runs, size, err));
    BG_SCOPED(bg_pooled_free_at) bg_pooled *scratch = NULL;
    BG_TRY(bg_pooled_create(bg_host(), size, 1, &scratch, err));
    BG_TRY(decompress_runs(runs, scratch->data, err));
    if (bg_checksum(scratch->data, size) != checksum)
        return bg_fail(err, BARGE_INVALID_INPUT, "it decompresses to the wrong bytes");
    memcpy(out, scratch->data, size);
    return BARGE_OK;
}
