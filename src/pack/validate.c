/* Validation runs the pack engine's own pieces over a packed buffer, with nowhere to write. */
#include "pack/validate.h"

#include "base/memory.h"
#include "pack/program.h"
#include "table/format.h"

#include <inttypes.h>

typedef struct inspection {
    const bg_manifest *manifest;
    const uint8_t *buffer; /* the device's own address */
    bg_program program;
    barge_error *err;
} inspection;

static bg_buffer buffer_of(const inspection *in, uint32_t field, uint32_t slot)
{
    const bg_node *node = &in->manifest->nodes[field];
    bg_extent extent = slot < node->num_extents ? in->manifest->extents[node->first_extent + slot]
                                                : (bg_extent){0};
    return (bg_buffer){extent.size ? in->buffer + extent.offset : NULL, extent.size};
}

static const uint8_t *address_of(const inspection *in, uint32_t field, uint32_t slot)
{
    return bg_program_address(&in->program, buffer_of(in, field, slot).data);
}

static barge_status add_view_buffers(inspection *in, uint32_t field, bg_detail *detail)
{
    uint32_t count = in->manifest->nodes[field].num_extents - 2;
    bg_buffer *buffers = bg_alloc(count, sizeof *buffers);
    for (uint32_t i = 0; i < count; i++)
        buffers[i] = buffer_of(in, field, 2 + i);
    barge_status status =
        bg_program_add_view_buffers(&in->program, buffers, count, detail, in->err);
    free(buffers);
    return status;
}

static barge_status add_members(inspection *in, uint32_t field, bg_detail *detail)
{
    const bg_schema *schema = &in->manifest->schema;
    uint8_t child_of_id[BG_UNION_IDS];
    bg_format_union_children(bg_field_format(schema, field), child_of_id);
    BG_TRY(bg_program_add_members(&in->program, child_of_id, detail, in->err));
    bg_union_member *members = (bg_union_member *)(in->program.tables + detail->table);
    int position = 0;
    BG_EACH_CHILD (child, schema, field)
        members[bg_format_union_id(child_of_id, position++)].count =
            in->manifest->nodes[child].length;
    return BARGE_OK;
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
    return piece.count ? bg_program_add(&in->program, &piece, &detail, in->err) : BARGE_OK;
}

static barge_status add_field(inspection *in, uint32_t field)
{
    bg_piece piece = {.from = address_of(in, field, 0),
                      .count = in->manifest->nodes[field].length,
                      .field = field,
                      .kind = BG_PIECE_BITS};
    bg_detail detail = {.validity = piece.from, .second = address_of(in, field, 2)};
    if (piece.from && piece.count)
        BG_TRY(bg_program_add(&in->program, &piece, NULL, in->err));
    piece.from = address_of(in, field, 1);
    piece.from_width = (uint8_t)in->manifest->schema.fields[field].width;
    return add_content(in, piece, detail);
}

static barge_status inspect(inspection *in)
{
    for (uint32_t field = 0; field < in->manifest->schema.num_fields; field++)
        BG_TRY(add_field(in, field));
    BG_TRY(bg_program_run(&in->program, NULL, 0, in->err));
    for (size_t i = 0; i < in->program.num_pieces; i++) {
        const bg_piece *piece = &in->program.pieces[i];
        if (piece->kind != BG_PIECE_BITS)
            continue;
        uint64_t nulls = piece->count - bg_program_tally(&in->program, piece).sum;
        uint64_t declared = in->manifest->nodes[piece->field].null_count;
        if (nulls != declared)
            return bg_fail_column(in->err, &in->manifest->schema, piece->field,
                                  "it has %" PRIu64 " nulls, but its null count is %" PRIu64, nulls,
                                  declared);
    }
    return BARGE_OK;
}

barge_status bg_validate_content(const bg_manifest *manifest, bg_device *device, const void *buffer,
                                 barge_error *err)
{
    inspection in = {manifest, buffer, {device, manifest->schema}, err};
    barge_status status = inspect(&in);
    bg_program_free(&in.program);
    return status;
}
