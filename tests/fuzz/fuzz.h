/* What every fuzz target defines. `make fuzz` links a target with libFuzzer; `make test` links it
 * with replay.c, which runs its seeds and the findings saved under tests/fuzz/findings/NAME. */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include <stddef.h>
#include <stdint.h>

/* Borrows one input and returns 0. It aborts when it finds a fault. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Calls `emit`, which copies the bytes, once for each valid input that the target can generate. */
void fuzz_make_seeds(void (*emit)(const void *, size_t));

#endif
