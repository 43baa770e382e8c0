/* The partition kernels, each of which takes a bg_part_job, and what their host bodies share.
 * Private to this folder. Any thread. */
#ifndef BG_PARTITION_KERNELS_H
#define BG_PARTITION_KERNELS_H

#include "device/queue.h"
#include "kernels/partition_read.h"

/* A GPU has several builds of the kernels that read rows, which differ in the stack they need. */
typedef enum bg_part_variant {
    BG_PART_USUAL, /* for fields nested up to BG_PART_USUAL_DEPTH */
    BG_PART_DEEP,
    BG_PART_FLAT, /* for jobs that never walk a row: it has no stack, and keeps rows in registers */
    /* For the other jobs without nested columns, which have keys or strings that must be taken a
     * row at a time. It has no stack either. */
    BG_PART_LEAVES,
} bg_part_variant;

/* These take a block for each stripe. They are indexed by variant; the hash has the first two. */
extern const bg_kernel bg_hash_kernels[2], bg_count_kernels[4], bg_scatter_kernels[4];
/* These take any grid. "Scan" turns counts into positions and totals. "Prepare" runs before the
 * scatter, and writes the padding and the dictionaries. "Review" runs after it, checks that it
 * wrote as many items as were counted, and counts the valid rows. */
extern const bg_kernel bg_scan_kernel, bg_prepare_kernel, bg_review_kernel;

/* The most rows in a tile of the host. */
#define BG_HOST_TILE 65536
/* The size of the job's `work`, which the host's scatter needs. */
uint64_t bg_host_work_size(const bg_part_job *job);

/* The host hashes this many rows at a time, a key at a time. */
#define BG_HOST_BATCH 1024

/* Gives the partitions of up to BG_HOST_BATCH rows of a tile, from its row `first` on. `ids` must
 * hold a whole batch. */
void bg_host_partitions(const bg_part_job *job, const bg_part_tile *tile, uint32_t first,
                        uint32_t count, uint32_t *ids);

typedef enum bg_vectors { BG_VECTORS_BASELINE, BG_VECTORS_AVX2, BG_VECTORS_AVX512 } bg_vectors;

/* The widest instructions that may be used. */
bg_vectors bg_host_vectors(void);
/* Keeps the host's code from using wider instructions than these, so that tests reach each kind. */
void bg_partition_limit_vectors(bg_vectors widest);

#ifdef __x86_64__
#define BG_FOR_AVX2 __attribute__((target("avx2,bmi2")))
#define BG_FOR_AVX512 __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,bmi2")))
#else
#define BG_FOR_AVX2
#define BG_FOR_AVX512
#endif
/* For a body that is compiled again within each caller, with its constants and instructions. */
#define BG_EXPANDED static inline __attribute__((always_inline))

#endif
