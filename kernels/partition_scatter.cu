/* The scatter kernels. src/partition/kernels.h says what each does. */
#define BG_PART_STACK_DEPTH BG_PART_USUAL_DEPTH
#include "kernels/partition_scatter.h"

BG_PART_KERNEL(bg_partition_scatter)
{
    scatter_stripe<WALKS>(job);
}

BG_PART_KERNEL(bg_partition_scatter_flat)
{
    scatter_stripe<FLAT>(job);
}
