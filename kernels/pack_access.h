/* Reading a source, which may be misaligned and may change while it is read. Each value is read
 * once, so the value that was checked is the value that is used. */
#ifndef BG_KERNELS_PACK_ACCESS_H
#define BG_KERNELS_PACK_ACCESS_H

#include "kernels/pack_piece.h"

/* `width` is 1, 2, 4 or 8. */
BG_HD uint64_t bg_read_unsigned(const uint8_t *items, uint64_t index, uint32_t width)
{
    const uint8_t *at = items + index * width;
#ifndef __cplusplus
    /* The host's loads need no alignment. */
    typedef uint64_t any_word __attribute__((aligned(1)));
    if (width == 8)
        return *(const volatile any_word *)at;
#endif

    if ((uintptr_t)at & (width - 1)) {
        uint64_t value = 0;
        for (uint32_t i = 0; i < width; i++)
            value |= (uint64_t)((const volatile uint8_t *)at)[i] << 8 * i;
        return value;
    }
    switch (width) {
    case 1:
        return *(const volatile uint8_t *)at;
    case 2:
        return *(const volatile uint16_t *)at;
    case 4:
        return *(const volatile uint32_t *)at;
    default:
        return *(const volatile uint64_t *)at;
    }
}

/* A negative value comes out above INT64_MAX, and so fails every check of a range. */
BG_HD uint64_t bg_read_signed(const uint8_t *items, uint64_t index, uint32_t width)
{
    uint64_t sign = (uint64_t)1 << (8 * width - 1);
    return (bg_read_unsigned(items, index, width) ^ sign) - sign;
}

/* `items` is aligned. */
BG_HD void bg_write_integer(uint8_t *items, uint64_t index, uint32_t width, uint64_t value)
{
    switch (width) {
    case 1:
        items[index] = (uint8_t)value;
        break;
    case 2:
        ((uint16_t *)items)[index] = (uint16_t)value;
        break;
    case 4:
        ((uint32_t *)items)[index] = (uint32_t)value;
        break;
    default:
        ((uint64_t *)items)[index] = value;
    }
}

BG_HD uint64_t bg_low_bits(uint64_t count)
{
    return count < 64 ? ((uint64_t)1 << count) - 1 : ~(uint64_t)0;
}

BG_HD uint32_t bg_count_ones(uint64_t word)
{
#ifdef __CUDA_ARCH__
    return __popcll(word);
#else
    return (uint32_t)__builtin_popcountll(word);
#endif
}

/* Up to 64 bits of a piece, from its bit `first`. Reads no byte that lacks bits of the piece. */
BG_HD uint64_t bg_read_bits(const bg_piece *piece, uint64_t first)
{
    uint64_t count = bg_lesser(piece->count - first, 64), bit = piece->from_width + first;
    if (!piece->from)
        return bg_low_bits(count);
    const uint8_t *at = piece->from + bit / 8;
    uint32_t skew = (uint32_t)((uintptr_t)at % 8), shift = (uint32_t)(bit % 8);
    if (first >= 64 && piece->count - first >= 128) {
        const uint64_t *words = (const uint64_t *)(at - skew);
        shift += 8 * skew;
        return words[0] >> shift | words[1] << 1 << (63 - shift);
    }
    uint64_t word = at[0] >> shift;
    for (uint32_t have = 8 - shift; have < count; have += 8)
        word |= (uint64_t)(*++at) << have;
    return word & bg_low_bits(count);
}

BG_HD bool bg_row_is_valid(const bg_detail *detail, uint64_t row)
{
    uint64_t bit = detail->validity_bit + row;
    return !detail->validity || detail->validity[bit / 8] >> bit % 8 & 1;
}

/* The length of the UTF-8 sequence that starts at `text` with a byte above 0x7f, or 0. */
BG_HD uint32_t bg_sequence_length(const uint8_t *text, uint64_t size)
{
    uint32_t lead = text[0], length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    if (lead < 0xc2 || lead > 0xf4 || length > size)
        return 0;
    uint32_t point = lead & 0x7fu >> length;
    for (uint32_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (text[i] & 0x3f);
    }
    uint32_t least = length == 2 ? 0x80 : length == 3 ? 0x800 : 0x10000;
    return point >= least && point <= 0x10ffff && point >> 11 != 0xd800 >> 11 ? length : 0;
}

BG_HD bool bg_is_text(const uint8_t *text, uint64_t size)
{
    uint8_t all = 0;
    for (uint64_t at = 0; at < size; at++)
        all |= text[at];
    for (uint64_t at = 0; all >= 0x80 && at < size;) {
        uint32_t length = text[at] < 0x80 ? 1 : bg_sequence_length(text + at, size - at);
        if (!length)
            return false;
        at += length;
    }
    return true;
}

#endif
