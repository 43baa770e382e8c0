/* The partition kernels other than the scatter. src/partition/kernels.h says what each does. */
#define BG_PART_STACK_DEPTH BG_PART_USUAL_DEPTH
#include "kernels/partition_count.h"

BG_PART_KERNEL(bg_partition_hash)
{
    hash_stripe(job);
}

BG_PART_KERNEL(bg_partition_count)
{
    count_stripe<WALKS>(job);
}

BG_PART_KERNEL(bg_partition_count_flat)
{
    count_stripe<FLAT>(job);
}

/* NOLINTNEXTLINE(bugprone-macro-parentheses): `index` is a name */
#define FOR_EACH_BY_WARP(index, count) \
    for (uint64_t index = (uint64_t)blockIdx.x * BG_PART_WARPS + warp(); index < (count); \
         index += (uint64_t)gridDim.x * BG_PART_WARPS)

/* Turns `ends`, which has a sum for each thread, into the sums over that thread and the earlier
 * ones that are a multiple of `width` away. */
static __device__ uint64_t sum_segments(uint64_t *ends, uint32_t width, uint64_t sum)
{
    for (uint32_t distance = width; distance < BG_PART_THREADS; distance *= 2) {
        ends[threadIdx.x] = sum;
        __syncthreads();
        sum += threadIdx.x >= distance ? ends[threadIdx.x - distance] : 0;
        __syncthreads();
    }
    return sum;
}

/* Neighbouring threads take neighbouring partitions, and each a segment of their stripes. */
BG_PART_KERNEL(bg_partition_scan)
{
    __shared__ uint64_t ends[BG_PART_THREADS];
    const uint32_t width = BG_PART_THREADS / job.scan_segments, segment = threadIdx.x / width;
    const uint64_t count = (uint64_t)job.num_partitions * job.num_counters;
    for (uint64_t batch = (uint64_t)blockIdx.x * width; batch < count; batch += gridDim.x * width) {
        uint64_t index = batch + threadIdx.x % width;
        uint32_t counter = (uint32_t)(index / job.num_partitions);
        uint32_t partition = (uint32_t)(index % job.num_partitions);
        bg_part_range stripes = bg_part_stripes_of(&job, partition);
        uint32_t share =
            (uint32_t)(stripes.hi - stripes.lo + job.scan_segments - 1) / job.scan_segments;
        uint32_t first = (uint32_t)stripes.lo + segment * share;
        uint32_t stop = index < count ? (uint32_t)bg_lesser(first + share, stripes.hi) : 0;
        uint64_t sum = 0;
#pragma unroll 4
        for (uint32_t stripe = first; stripe < stop; stripe++)
            sum += bg_part_counted(&job, counter, partition, stripe);
        uint64_t end = sum_segments(ends, width, sum) - sum;
        for (uint32_t stripe = first; stripe < stop; stripe++) {
            uint64_t counted = bg_part_counted(&job, counter, partition, stripe);
            end += counted;
            *bg_part_cell_of(&job, counter, partition, stripe) = bg_part_cell{counted, end};
        }
        if (index < count && segment == job.scan_segments - 1)
            job.totals[(uint64_t)partition * job.num_counters + counter] = end;
    }
}

/* A warp's share of a target's 16-byte units: it starts at `first` and goes on by `step`. */
struct target_slice {
    const bg_part_output *output;
    bg_part_target target;
    uint64_t group, first, step, units;

    __device__ target_slice(const bg_part_job &job, uint64_t index)
    {
        uint64_t number = index / job.slices;
        output = &job.outputs[number / job.num_groups];
        target = job.targets[number];
        group = number % job.num_groups;
        first = index % job.slices * BG_WARP_SIZE + lane();
        step = (uint64_t)job.slices * BG_WARP_SIZE;
        units = bg_part_padded(target.size) / sizeof(uint4);
    }
};

static inline __device__ uint64_t count_slices(const bg_part_job &job)
{
    return (uint64_t)job.num_outputs * job.num_groups * job.slices;
}

BG_PART_KERNEL(bg_partition_prepare)
{
    FOR_EACH_BY_WARP (index, count_slices(job)) {
        target_slice slice(job, index);
        uint4 *to = reinterpret_cast<uint4 *>(slice.target.data);
        if (slice.output->form == BG_OUTPUT_DICTIONARY) {
            for (uint64_t unit = slice.first; unit < slice.units; unit += slice.step)
                to[unit] = reinterpret_cast<const uint4 *>(slice.output->dictionary)[unit];
            continue;
        }
        /* This takes in a few bytes too many, which the scatter then writes. */
        uint64_t from = bg_part_zeros_from(slice.output, slice.target) / sizeof(uint4);
        for (uint64_t unit = from + slice.first; unit < slice.units; unit += slice.step)
            to[unit] = uint4{0, 0, 0, 0};
        if (slice.output->form == BG_OUTPUT_OFFSETS && slice.first == 0 && from)
            to[0] = uint4{0, 0, 0, 0};
    }
}

BG_PART_KERNEL(bg_partition_review)
{
    uint64_t cells = job.reviews_cells ? job.num_counters * job.cells_per_counter : 0;
    for (uint64_t i = (uint64_t)blockIdx.x * BG_PART_THREADS + threadIdx.x; i < cells;
         i += (uint64_t)gridDim.x * BG_PART_THREADS)
        if (job.cells[i].left)
            bg_part_report(&job, BG_PART_FAULT_CHANGED, 0);
    FOR_EACH_BY_WARP (index, job.valid_counts ? count_slices(job) : 0) {
        target_slice slice(job, index);
        if (slice.output->form != BG_OUTPUT_VALIDITY)
            continue;
        uint64_t count = 0;
        for (uint64_t unit = slice.first; unit < slice.units; unit += slice.step) {
            uint4 bits = reinterpret_cast<const uint4 *>(slice.target.data)[unit];
            count += __popc(bits.x) + __popc(bits.y) + __popc(bits.z) + __popc(bits.w);
        }
        count = warp_running_sum(count);
        if (lane() == BG_WARP_SIZE - 1 && count)
            add_atomically(
                &job.valid_counts[(uint64_t)slice.output->bitmap * job.num_groups + slice.group],
                count);
    }
}
