/* The checksum, compiled again for AVX2, which doubles its speed. */
#include "base/checksum.h"

#ifdef BG_CHECKSUM_HAS_AVX2
#pragma GCC target("avx2")
#include <immintrin.h>

#define XXH_INLINE_ALL
#define XXH_VECTOR XXH_AVX2
#include <xxhash.h>

uint64_t bg_checksum_avx2(const void *bytes, size_t size)
{
    return XXH3_64bits(bytes, size);
}
#endif
