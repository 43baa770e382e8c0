/* The kernels for flat tables with keys or strings that the flat kernels cannot take. The name puts
 * this image after theirs, so that only such a table loads it. */
#include "kernels/partition_count.h"
#include "kernels/partition_scatter.h"

BG_PART_KERNEL(bg_partition_count_leaves)
{
    count_stripe<LEAVES>(job);
}

BG_PART_KERNEL(bg_partition_scatter_leaves)
{
    scatter_stripe<LEAVES>(job);
}
