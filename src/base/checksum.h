/* The one checksum of every format: XXH3, 64 bits. Any thread. */
#ifndef BG_BASE_CHECKSUM_H
#define BG_BASE_CHECKSUM_H

#include <stddef.h>
#include <stdint.h>

uint64_t bg_checksum(const void *bytes, size_t size);

#endif
