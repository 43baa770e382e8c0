/* Copying a strided tensor on the host, a block of its last two axes at a time. */
#include "pack/program.h"

#include "kernels/pack_items.h"

#include <stdlib.h>

/* A square of this side stays in the first-level cache while it is transposed. */
#define BLOCK_SIDE 32

typedef struct matrix {
    uint8_t *to;
    const uint8_t *from;
    uint64_t rows, columns;
    int64_t row_stride, column_stride;
} matrix;

static inline __attribute__((always_inline)) void copy_elements(matrix b, uint64_t width)
{
    bool is_transposed = b.rows > 1 && llabs(b.row_stride) < llabs(b.column_stride);
    uint64_t step = is_transposed ? BLOCK_SIDE : b.columns;
    for (uint64_t first = 0; first < b.columns; first += step) {
        uint64_t end = bg_lesser(first + step, b.columns);
        for (uint64_t row = 0; row < b.rows; row++) {
            uint8_t *to = b.to + row * b.columns * width;
            const uint8_t *from = b.from + (int64_t)row * b.row_stride;
            for (uint64_t column = first; column < end; column++)
                memcpy(to + column * width, from + (int64_t)column * b.column_stride, width);
        }
    }
}

static void copy_block(matrix b, uint64_t width)
{
    matrix whole_rows = b;
    whole_rows.columns = 1;
    whole_rows.column_stride = 0;
    if (b.column_stride == (int64_t)width)
        copy_elements(whole_rows, b.columns * width);
    else if (width == 1)
        copy_elements(b, 1);
    else if (width == 2)
        copy_elements(b, 2);
    else if (width == 4)
        copy_elements(b, 4);
    else if (width == 8)
        copy_elements(b, 8);
    else
        copy_elements(b, width);
}

void bg_copy_strided(bg_piece_job job)
{
    const bg_detail *detail = bg_job_detail(job);
    const bg_piece_axis *axes = (const bg_piece_axis *)(job.tables + detail->table);
    bg_piece_axis across = axes[detail->table_size - 1];
    bg_piece_axis down =
        detail->table_size > 1 ? axes[detail->table_size - 2] : (bg_piece_axis){.extent = 1};
    uint64_t band = bg_greater(2 * BLOCK_SIDE, BG_TILE_ITEMS / across.extent);
    for (uint64_t done = 0; done < job.piece->count;) {
        uint64_t index = detail->first + done, left = job.piece->count - done;
        uint64_t row = index / across.extent % down.extent, column = index % across.extent;
        matrix b = {.to = job.buffer + job.piece->to + done * detail->count,
                    .from = bg_strided_element(job, index),
                    .rows = 1,
                    .columns = bg_lesser(across.extent - column, left),
                    .row_stride = down.stride,
                    .column_stride = across.stride};
        if (b.columns == across.extent)
            b.rows = bg_lesser(bg_lesser(band, down.extent - row), left / across.extent);
        copy_block(b, detail->count);
        done += b.rows * b.columns;
    }
}
