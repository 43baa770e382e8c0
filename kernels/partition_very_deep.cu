/* The kernels that walk rows, compiled again with a stack for the deepest schema. Images are loaded
 * in the order of their names until a kernel is found, so only such a schema loads this one. */
#include "kernels/partition_count.h"
#include "kernels/partition_scatter.h"

BG_PART_KERNEL(bg_partition_hash_deep)
{
    hash_stripe(job);
}

BG_PART_KERNEL(bg_partition_count_deep)
{
    count_stripe<WALKS>(job);
}

BG_PART_KERNEL(bg_partition_scatter_deep)
{
    scatter_stripe<WALKS>(job);
}
