/* Packing for a buffer on another device than the source. The result is made where the source is,
 * a window at a time, and copied over. From the host, one window is uploaded while the next is
 * packed. */
#include "pack/program.h"

#include "base/checked.h"
#include "table/workspace.h"

typedef struct staging {
    bg_program *whole;
    bg_device *target;
    uint8_t *buffer;
    uint64_t window_size;
    barge_error *err;
    bg_program window; /* borrows the tables of `whole` */
    uint64_t start; /* of the window, in the result */
    size_t tallies_done;
    bg_queue *uploads; /* NULL unless the source is on the host */
    bg_pooled *uploading;
} staging;

/* Whether all that earlier pieces write lies before this one, and all that later ones do after. */
static bool may_start_window(const bg_program *whole, const bg_piece *piece)
{
    const bg_piece *before = piece == whole->pieces ? NULL : piece - 1;
    switch (piece->kind) {
    case BG_PIECE_ZERO:
    case BG_PIECE_UNION:
        return false;
    case BG_PIECE_BITS:
        return !before || !(before->flags & BG_PIECE_CONTINUES);
    case BG_PIECE_VIEWS:
    case BG_PIECE_LIST_VIEWS:
        return !before || before->field != piece->field || before->kind == BG_PIECE_BITS;
    default:
        return whole->schema.fields[piece->field].layout != BG_LAYOUT_VIEW;
    }
}

static uint64_t places_in_a_byte(const bg_piece *piece)
{
    return piece->kind == BG_PIECE_BITS ? 8 : 1;
}

static barge_status add_to_window(staging *s, bg_piece piece)
{
    piece.to -= (s->start - s->start % BG_ALIGNMENT) * places_in_a_byte(&piece);
    return bg_program_add(&s->window, &piece, NULL, s->err);
}

/* A block must outlive its upload, so this swaps `*block` for the last window's, which is done. */
static barge_status send_window(staging *s, bg_pooled **block, uint64_t size)
{
    uint64_t skew = s->start % BG_ALIGNMENT;
    const uint8_t *bytes = (*block)->data + skew;
    BG_TRY(bg_program_run(&s->window, (*block)->data, skew + size, s->err));
    if (!s->uploads)
        return bg_copy(s->target, s->buffer + s->start, s->whole->device, bytes, size, s->err);
    BG_TRY(bg_queue_finish(s->uploads, s->err));
    bg_queue_upload(s->uploads, s->buffer + s->start, bytes, size);
    bg_pooled *finished = s->uploading;
    s->uploading = *block;
    *block = finished;
    return BARGE_OK;
}

static barge_status close_window(staging *s, uint64_t end)
{
    uint64_t size = end - s->start + BG_ALIGNMENT;
    /* A piece that cannot be cut may make a window too large to be worth pinning. */
    bool pins = s->uploads && size <= 4 * BG_STAGING_WINDOW;
    BG_SCOPED(bg_pooled_free_at) bg_pooled *block = NULL;
    BG_TRY(bg_pooled_alloc(pins ? s->target : s->whole->device,
                           pins ? BG_PINNED_MEMORY : BG_DEVICE_MEMORY, size, &block, s->err));
    s->window.tables = s->whole->tables;
    s->window.num_words = s->whole->num_words;
    BG_TRY(send_window(s, &block, end - s->start));
    for (size_t i = 0; i < s->window.num_tallies; i++)
        s->whole->tallies[s->tallies_done++] = s->window.tallies[i];
    bg_program_clear(&s->window);
    s->start = end;
    return BARGE_OK;
}

static barge_status stage_piece(staging *s, const bg_piece *next)
{
    bg_piece piece = *next;
    if (!may_start_window(s->whole, next))
        return add_to_window(s, piece);
    if (piece.to / places_in_a_byte(&piece) - s->start >= s->window_size)
        BG_TRY(close_window(s, piece.to / places_in_a_byte(&piece)));
    while (piece.kind == BG_PIECE_COPY && piece.to + piece.count - s->start > s->window_size) {
        bg_piece head = piece;
        head.count = s->start + s->window_size - piece.to;
        head.flags = 0;
        BG_TRY(add_to_window(s, head));
        BG_TRY(close_window(s, head.to + head.count));
        piece.from += head.count;
        piece.to += head.count;
        piece.count -= head.count;
    }
    return add_to_window(s, piece);
}

static barge_status stage_all(staging *s, uint64_t size)
{
    bg_program *whole = s->whole;
    BG_TRY(bg_workspace_reserve(&whole->tallies, &whole->tally_capacity, whole->num_tallies,
                                sizeof(bg_tally), s->err));
    if (bg_is_host(whole->device))
        BG_TRY(bg_queue_acquire(s->target, &s->uploads, s->err));
    for (size_t i = 0; i < whole->num_pieces; i++)
        BG_TRY(stage_piece(s, &whole->pieces[i]));
    BG_TRY(close_window(s, size));
    return s->uploads ? bg_queue_finish(s->uploads, s->err) : BARGE_OK;
}

barge_status bg_program_run_staged(bg_program *program, bg_device *target, void *buffer,
                                   uint64_t size, uint64_t window_size, barge_error *err)
{
    /* Every window uploads the tables again, so windows must be large beside them. */
    if (!bg_is_host(program->device) && window_size == BG_STAGING_WINDOW)
        window_size = bg_max(window_size, 4 * program->num_words * sizeof(uint64_t));
    staging s = {.whole = program,
                 .target = target,
                 .buffer = buffer,
                 .window_size = window_size,
                 .err = err};
    s.window = (bg_program){.device = program->device, .schema = program->schema};
    barge_status status = stage_all(&s, size);
    bg_queue_release(s.uploads);
    bg_pooled_free(s.uploading);
    s.window.tables = NULL;
    bg_program_free(&s.window);
    return status;
}
