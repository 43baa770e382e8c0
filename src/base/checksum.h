/* The one checksum of every format: XXH3, 64 bits. Any thread. */
#ifndef BG_BASE_CHECKSUM_H
#define BG_BASE_CHECKSUM_H

#include <stddef.h>
#include <stdint.h>

uint64_t bg_checksum(const void *bytes, size_t size);

#if defined(__x86_64__) && !defined(__clang__)
#define BG_CHECKSUM_HAS_AVX2
/* What bg_checksum calls where the processor allows it. */
uint64_t bg_checksum_avx2(const void *bytes, size_t size);
#endif

#endif
