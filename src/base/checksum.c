#include "base/checksum.h"

/* Compiled in, so that libbarge needs no library but libc. */
#define XXH_INLINE_ALL
#include <xxhash.h>

uint64_t bg_checksum(const void *bytes, size_t size)
{
#ifdef BG_CHECKSUM_HAS_AVX2
    if (size > XXH3_MIDSIZE_MAX && __builtin_cpu_supports("avx2"))
        return bg_checksum_avx2(bytes, size);
#endif
    return XXH3_64bits(bytes, size);
}
