/* A compressed chunk, after the u32 size that was asked for and the u64 checksum of its content. It
 * gives exactly that content, or is refused with nothing written. Any bytes also survive a round
 * trip. */
#include "base/checksum.h"
#include "base/memory.h"
#include "net/transfer/compress.h"
#include "tests/fuzz/fuzz.h"

#define UNTOUCHED 0x5a
#define MOST_ASKED (160 * BG_KIB)

static void check_decompressing(bg_bytes chunk, uint64_t checksum, size_t size)
{
    uint8_t *out = memset(bg_alloc(size, 1), UNTOUCHED, size);
    if (bg_decompress(chunk, checksum, out, size, NULL) == BARGE_OK)
        BG_ASSERT(bg_checksum(out, size) == checksum);
    else
        BG_ASSERT(out[0] == UNTOUCHED && memcmp(out, out + 1, size - 1) == 0);
    free(out);
}

static void check_round_trip(bg_bytes plain)
{
    uint8_t *out = bg_alloc(plain.size, 1);
    bg_compression codec = plain.size % 2 ? BG_COMPRESSION_LZ4 : BG_COMPRESSION_ZSTD;
    size_t size = bg_compress(codec, plain, NULL, 0, out);
    if (size) {
        BG_ASSERT(size < plain.size);
        BG_ASSERT(bg_decompress(bg_bytes_at(out, size), bg_checksum(plain.data, plain.size), out,
                                plain.size, NULL) == BARGE_OK);
        BG_ASSERT(memcmp(out, plain.data, plain.size) == 0);
    }
    free(out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    bg_reader reader = bg_read(bg_bytes_at(data, size));
    size_t asked = bg_get_u32(&reader);
    uint64_t checksum = bg_get_u64(&reader), seal;
    if (reader.failed || !asked || asked > MOST_ASKED || size > MOST_ASKED)
        return 0;
    check_round_trip(bg_bytes_at(data, size));
    check_decompressing(bg_bytes_at(reader.at, reader.left), checksum, asked);
    if (reader.left < sizeof seal)
        return 0;
    /* With the right checksum of its own, damage reaches the headers and the codecs. */
    uint8_t *sealed = memcpy(bg_alloc(reader.left, 1), reader.at, reader.left);
    seal = bg_checksum(sealed + sizeof seal, reader.left - sizeof seal);
    memcpy(sealed, &seal, sizeof seal);
    check_decompressing(bg_bytes_at(sealed, reader.left), checksum, asked);
    free(sealed);
    return 0;
}

static void emit_seed(void (*emit)(const void *, size_t), bg_compression codec, uint64_t item_size,
                      size_t size, size_t step)
{
    static uint8_t plain[MOST_ASKED], out[MOST_ASKED];
    for (size_t i = 0; i < size; i++)
        plain[i] = i % item_size ? 0 : (uint8_t)(i * step / 64);
    const bg_field field = {.width = item_size, .layout = BG_LAYOUT_FIXED};
    const bg_node node = {.num_extents = 2};
    const bg_extent extents[] = {{0}, {.size = size / 2}};
    const bg_manifest manifest = {
        .schema = {.fields = &field, .num_fields = 1}, .nodes = &node, .extents = extents};
    bg_writer seed = {0};
    bg_put_u32(&seed, (uint32_t)size);
    bg_put_u64(&seed, bg_checksum(plain, size));
    bg_put_raw(&seed, out, bg_compress(codec, bg_bytes_at(plain, size), &manifest, 0, out));
    emit(seed.data, seed.size);
    bg_writer_free(&seed);
}

void fuzz_make_seeds(void (*emit)(const void *, size_t))
{
    for (bg_compression codec = BG_COMPRESSION_LZ4; codec <= BG_COMPRESSION_ZSTD; codec++) {
        emit_seed(emit, codec, 1, 1000, 0);
        emit_seed(emit, codec, 1, MOST_ASKED, 1);
        emit_seed(emit, codec, 8, 8200, 3);
        emit_seed(emit, codec, 16, 20000, 1);
    }
}
