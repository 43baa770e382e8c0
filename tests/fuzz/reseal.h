#ifndef TESTS_FUZZ_RESEAL_H
#define TESTS_FUZZ_RESEAL_H

#include <stddef.h>
#include <stdint.h>

/* Puts the checksums of a .barge file's manifest and header right, so that changes get past them.
 */
void fuzz_reseal_file(uint8_t *bytes, size_t size);

#endif
