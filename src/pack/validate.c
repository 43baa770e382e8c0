/* Validation runs the pack engine's own pieces over a packed buffer, with nowhere to write. */
#include "pack/manifest.h"

#include "base/memory.h"
#include "pack/program.h"
#include "table/format.h"

#include <inttypes.h>

typedef struct inspection {
    const bg_manifest *manifest;
    const uint8_t *buffer; /* the device's own address */
    bg_program *program;
    barge_error *err;
} inspection;

static bg_buffer buffer_of(const inspection *in, uint32_t field, uint32_t slot)
{
    if (slot >= in->manifest->nodes[field].num_extents)
        return (bg_buffer){0};
    return bg_extent_in(in->buffer, bg_field_extent(in->manifest, field, slot));
}

static const uint8_t *address_of(const inspection *in, uint32_t field, uint32_t slot)
{
    return bg_program_address(in->program, buffer_of(in, field, slot).data);
}

static barge_status add_view_buffers(inspection *in, uint32_t field, bg_detail *detail)
{
    uint32_t count = in->manifest->nodes[field].num_extents - 2;
    BG_SCOPED(bg_free_at) bg_buffer *buffers = bg_try_alloc(count, sizeof *buffers, in->err);
    if (!buffers)
        return BARGE_NO_SPACE;
    for (uint32_t i = 0; i < count; i++)
        buffers[i] = buffer_of(in, field, 2 + i);
    return bg_program_add_view_buffers(in->program, buffers, count, detail, in->err);
}

static barge_status add_members(inspection *in, uint32_t field, bg_detail *detail)
{
    bg_union_member members[BG_UNION_IDS], *next = members;
    BG_EACH_CHILD (child, &in->manifest->schema, field)
        *next++ = (bg_union_member){.count = in->manifest->nodes[child].length};
    return bg_program_add_members(in->program, field, members, detail, in->err);
}

/* Completes a piece that comes with the field's rows, width and buffers. */
static barge_status add_content(inspection *in, bg_piece piece, bg_detail detail)
{
    const bg_field *record = &in->manifest->schema.fields[piece.field];
    const char *format = bg_field_format(&in->manifest->schema, piece.field);
    detail.count = record->num_children ? in->manifest->nodes[piece.field + 1].length
                                        : buffer_of(in, piece.field, 2).size;
    switch (record->layout) {
    case BG_LAYOUT_BYTES:
    case BG_LAYOUT_LIST:
        piece.kind = BG_PIECE_OFFSETS;
        piece.flags = BG_PIECE_CLOSES | (*format == 'u' || *format == 'U' ? BG_PIECE_TEXT : 0);
        piece.count += piece.count || buffer_of(in, piece.field, 1).size >= record->width;
        break;
    case BG_LAYOUT_VIEW:
        piece.kind = BG_PIECE_VIEWS;
        piece.flags = BG_PIECE_STRICT | (format[1] == 'u' ? BG_PIECE_TEXT : 0);
        BG_TRY(add_view_buffers(in, piece.field, &detail));
        break;
    case BG_LAYOUT_LIST_VIEW:
        piece.kind = BG_PIECE_LIST_VIEWS;
        piece.flags = BG_PIECE_STRICT;
        break;
    case BG_LAYOUT_SPARSE_UNION:
    case BG_LAYOUT_DENSE_UNION:
        piece.kind = BG_PIECE_UNION;
        piece.from = detail.second;
        detail.second = address_of(in, piece.field, 1);
        BG_TRY(add_members(in, piece.field, &detail));
        break;
    case BG_LAYOUT_RUN_END:
        piece.kind = BG_PIECE_RUN_ENDS;
        piece.from = address_of(in, piece.field + 1, 1);
        piece.from_width = (uint8_t)record[1].width;
        piece.count = detail.count;
        detail.count = in->manifest->nodes[piece.field].length;
        break;
    case BG_LAYOUT_DICTIONARY:
        piece.kind = BG_PIECE_INDICES;
        piece.flags = bg_format_is_signed(format) ? BG_PIECE_SIGNED : 0;
        break;
    default:
        return BARGE_OK;
    }
    return piece.count ? bg_program_add(in->program, &piece, &detail, in->err) : BARGE_OK;
}

static barge_status add_field(inspection *in, uint32_t field)
{
    bg_piece piece = {.from = address_of(in, field, 0),
                      .count = in->manifest->nodes[field].length,
                      .field = field,
                      .kind = BG_PIECE_BITS};
    bg_detail detail = {.validity = piece.from, .second = address_of(in, field, 2)};
    if (piece.from && piece.count)
        BG_TRY(bg_program_add(in->program, &piece, NULL, in->err));
    piece.from = address_of(in, field, 1);
    piece.from_width = (uint8_t)in->manifest->schema.fields[field].width;
    return add_content(in, piece, detail);
}

barge_status bg_validate_content(const bg_manifest *manifest, bg_device *device, const void *buffer,
                                 barge_error *err)
{
    BG_SCOPED(bg_program_free) bg_program program = {.device = device, .schema = manifest->schema};
    inspection in = {.manifest = manifest, .buffer = buffer, .program = &program, .err = err};
    for (uint32_t field = 0; field < manifest->schema.num_fields; field++)
        BG_TRY(add_field(&in, field));
    BG_TRY(bg_program_run(&program, NULL, 0, err));
    for (size_t i = 0; i < program.num_pieces; i++) {
        const bg_piece *piece = &program.pieces[i];
        if (piece->kind != BG_PIECE_BITS)
            continue;
        uint64_t nulls = piece->count - bg_program_tally(&program, piece).sum;
        uint64_t declared = manifest->nodes[piece->field].null_count;
        if (nulls != declared)
            return bg_fail_column(err, &manifest->schema, piece->field,
                                  "it has %" PRIu64 " nulls, but its null count is %" PRIu64, nulls,
                                  declared);
    }
    return BARGE_OK;
}
