#include "base/checksum.h"

/* Compiled in, so that libbarge needs no library but libc. */
#define XXH_INLINE_ALL
#include <xxhash.h>

uint64_t bg_checksum(const void *bytes, size_t size)
{
    return XXH3_64bits(bytes, size);
}
