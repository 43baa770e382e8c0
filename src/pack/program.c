#include "pack/program.h"

#include "base/checked.h"
#include "base/memory.h"
#include "table/format.h"
#include "table/workspace.h"

#include <inttypes.h>

_Static_assert(BG_PACK_ALIGNMENT == BG_ALIGNMENT, "the kernels pad as the planner aligns");
_Static_assert(sizeof(bg_pack_parameters) <= BG_MAX_KERNEL_PARAMETERS, "one launch holds them");

static barge_status too_large(barge_error *err)
{
    return bg_fail(err, BARGE_INVALID_INPUT, "the table is too large to pack in one pass");
}

barge_status bg_program_add_table(bg_program *program, uint64_t count, size_t size, uint32_t *table,
                                  barge_error *err)
{
    uint64_t bytes;
    if (!bg_multiply(count, size, &bytes) || bytes / 8 >= UINT32_MAX - program->num_words)
        return too_large(err);
    size_t words = (bytes + 7) / 8;
    if (program->num_words + words >= program->word_capacity)
        BG_TRY(bg_workspace_reserve(&program->tables, &program->word_capacity,
                                    bg_max(program->num_words + words + 1, 120), sizeof(uint64_t),
                                    err));
    memset(program->tables + program->num_words, 0, words * 8);
    *table = (uint32_t)program->num_words;
    program->num_words += words;
    return BARGE_OK;
}

barge_status bg_program_expect(bg_program *program, size_t pieces, barge_error *err)
{
    return bg_workspace_reserve(&program->pieces, &program->piece_capacity,
                                program->num_pieces + pieces, sizeof(bg_piece), err);
}

barge_status bg_program_add(bg_program *program, const bg_piece *piece, const bg_detail *detail,
                            barge_error *err)
{
    uint64_t tiles = bg_piece_tiles(piece);
    if (program->num_tiles + tiles > INT32_MAX)
        return too_large(err);
    if (program->num_pieces == program->piece_capacity)
        BG_TRY(bg_program_expect(program, 1, err));
    bg_piece *added = &program->pieces[program->num_pieces];
    *added = *piece;
    if (detail) {
        BG_TRY(bg_program_add_table(program, 1, sizeof *detail, &added->detail, err));
        memcpy(program->tables + added->detail, detail, sizeof *detail);
    }
    added->first_tile = (uint32_t)program->num_tiles;
    added->first_tally = (uint32_t)program->num_tallies;
    program->num_pieces++;
    program->num_tiles += tiles;
    program->num_tallies += piece->kind >= BG_PIECE_BITS ? tiles : 0;
    return BARGE_OK;
}

barge_status bg_program_add_view_buffers(bg_program *program, const bg_buffer *buffers,
                                         uint32_t count, bg_detail *detail, barge_error *err)
{
    BG_TRY(bg_program_add_table(program, count, sizeof(bg_view_buffer), &detail->table, err));
    detail->table_size = count;
    bg_view_buffer *table = (bg_view_buffer *)(program->tables + detail->table);
    uint64_t base = 0;
    for (uint32_t i = 0; i < count; base += buffers[i++].size)
        if (buffers[i].size)
            table[i] = (bg_view_buffer){.data = bg_program_address(program, buffers[i].data),
                                        .size = buffers[i].size,
                                        .base = base};
    return BARGE_OK;
}

barge_status bg_program_add_members(bg_program *program, uint32_t field,
                                    const bg_union_member *members, bg_detail *detail,
                                    barge_error *err)
{
    uint8_t child_of_id[BG_UNION_IDS];
    bg_format_union_children(bg_field_format(&program->schema, field), child_of_id);
    uint32_t count = BG_UNION_IDS;
    while (count && child_of_id[count - 1] == BG_NO_CHILD)
        count--;
    BG_TRY(bg_program_add_table(program, count, sizeof(bg_union_member), &detail->table, err));
    detail->table_size = count;
    bg_union_member *by_id = (bg_union_member *)(program->tables + detail->table);
    for (uint32_t id = 0; id < count; id++) {
        if (child_of_id[id] != BG_NO_CHILD)
            by_id[id] = members[child_of_id[id]];
        by_id[id].is_known = child_of_id[id] != BG_NO_CHILD;
    }
    return BARGE_OK;
}

bg_tally bg_program_tally(const bg_program *program, const bg_piece *piece)
{
    bg_tally total = {0};
    for (uint64_t tile = bg_piece_tiles(piece); tile--;)
        bg_tally_join(&total, program->tallies[piece->first_tally + tile]);
    return total;
}

static barge_status report_fault(const bg_program *program, const bg_piece *piece, uint64_t fault,
                                 barge_error *err)
{
    static const char *const causes[] = {
        [BG_FAULT_OFFSET_ORDER] = "its offsets decrease",
        [BG_FAULT_OFFSET_RANGE] = "its offsets overrun their values or decrease",
        [BG_FAULT_VIEW_RANGE] = "a view points outside its data buffers",
        [BG_FAULT_VIEW_FORM] = "a view's prefix or padding is wrong",
        [BG_FAULT_INDEX] = "a dictionary index is out of range",
        [BG_FAULT_TYPE_ID] = "a type id is not one of the union's",
        [BG_FAULT_RUN_ORDER] = "its run ends do not increase",
        [BG_FAULT_RUN_SHORT] = "its runs end before its rows do",
        [BG_FAULT_TEXT] = "a value is not UTF-8",
        [BG_FAULT_CHANGED] = "it changed while it was being packed",
    };
    const char *cause = causes[fault & 0xff];
    if (piece->chunk)
        return bg_fail_column(err, &program->schema, piece->field,
                              "%s, at item %" PRIu64 " of chunk %u", cause, fault >> 8,
                              piece->chunk);
    return bg_fail_column(err, &program->schema, piece->field, "%s, at item %" PRIu64, cause,
                          fault >> 8);
}

static barge_status check_tallies(const bg_program *program, barge_error *err)
{
    for (size_t at = 0; at < program->num_tallies; at++) {
        if (!program->tallies[at].inverted_fault)
            continue;
        const bg_piece *piece = program->pieces + program->num_pieces - 1;
        while (piece->first_tally > at)
            piece--;
        return report_fault(program, piece, ~program->tallies[at].inverted_fault, err);
    }
    return BARGE_OK;
}

/* Puts the pieces and the tables where the kernel reads them. False if the queue has failed. */
static bool send_program(const bg_program *program, bg_queue *queue, bg_pack_parameters *parameters)
{
    size_t piece_bytes = program->num_pieces * sizeof(bg_piece);
    size_t size = piece_bytes + program->num_words * 8;
    const void *address = NULL;
    uint8_t *staged = size <= sizeof parameters->words ? (uint8_t *)parameters->words
                                                       : bg_queue_stage(queue, size, &address);
    if (!staged)
        return false;
    memcpy(staged, program->pieces, piece_bytes);
    if (program->num_words)
        memcpy(staged + piece_bytes, program->tables, size - piece_bytes);
    parameters->pieces = address;
    parameters->tables =
        address ? (const uint64_t *)(parameters->pieces + program->num_pieces) : NULL;
    return true;
}

static barge_status run_on_device(bg_program *program, void *buffer, barge_error *err)
{
    static const bg_kernel kernel = {.name = "bg_pack", .run_on_host = bg_pack_on_host};
    BG_SCOPED(bg_queue_release_at) bg_queue *queue = NULL;
    BG_TRY(bg_queue_acquire(program->device, &queue, err));
    size_t tally_bytes = program->num_tallies * sizeof(bg_tally);
    bg_pack_parameters parameters = {
        .buffer = bg_kernel_address(program->device, buffer),
        .tallies = tally_bytes ? bg_queue_mailbox(queue, tally_bytes) : NULL,
        .num_pieces = (uint32_t)program->num_pieces,
    };
    if (parameters.tallies)
        memset(parameters.tallies, 0, tally_bytes);
    if (send_program(program, queue, &parameters))
        bg_queue_launch(
            queue, &kernel,
            (bg_grid){.blocks = (uint32_t)program->num_tiles, .threads = BG_PACK_THREADS},
            &parameters, sizeof parameters);
    BG_TRY(bg_queue_finish(queue, err));
    if (parameters.tallies)
        memcpy(program->tallies, parameters.tallies, tally_bytes);
    return BARGE_OK;
}

static void run_on_host(bg_program *program, const bg_piece *pieces, size_t count, void *buffer,
                        uint64_t size)
{
    /* No initialiser: that would clear `words`, which takes as long as packing a small table. */
    bg_pack_parameters parameters;
    parameters.pieces = pieces;
    parameters.tables = program->tables;
    parameters.buffer = buffer;
    parameters.tallies = program->tallies;
    parameters.num_pieces = (uint32_t)count;
    parameters.streams = size >= BG_STREAMING_SIZE;
    bg_pack_on_host(&parameters);
}

barge_status bg_program_run(bg_program *program, void *buffer, uint64_t size, barge_error *err)
{
    if (program->num_pieces == 0)
        return BARGE_OK;
    BG_TRY(bg_workspace_reserve(&program->tallies, &program->tally_capacity, program->num_tallies,
                                sizeof(bg_tally), err));
    if (bg_is_host(program->device))
        run_on_host(program, program->pieces, program->num_pieces, buffer, size);
    else
        BG_TRY(run_on_device(program, buffer, err));
    return check_tallies(program, err);
}

barge_status bg_program_begin(bg_program *program, void *buffer, uint64_t size, barge_error *err)
{
    BG_TRY(bg_workspace_reserve(&program->tallies, &program->tally_capacity, program->num_tallies,
                                sizeof(bg_tally), err));
    uint64_t last_end = 0;
    program->next_copy = program->copied = 0;
    program->copies_ascend = true;
    BG_EACH (piece, program->pieces, program->num_pieces) {
        if (piece->kind != BG_PIECE_COPY) {
            run_on_host(program, piece, 1, buffer, size);
            continue;
        }
        program->copies_ascend &= piece->to >= last_end;
        last_end = piece->to + piece->count;
    }
    return check_tallies(program, err);
}

uint64_t bg_program_step(bg_program *program, void *buffer, uint64_t size, uint64_t step)
{
    for (; program->next_copy < program->num_pieces; program->next_copy++, program->copied = 0) {
        bg_piece part = program->pieces[program->next_copy];
        if (part.kind != BG_PIECE_COPY)
            continue;
        uint64_t left = part.count - program->copied;
        part.from += program->copied;
        part.to += program->copied;
        part.count = bg_min(left, step);
        if (part.count < left)
            part.flags &= (uint8_t)~BG_PIECE_PADS;
        run_on_host(program, &part, 1, buffer, size);
        program->copied += part.count;
        step -= part.count;
        if (part.count < left)
            return program->copies_ascend ? part.to + part.count : 0;
    }
    return size;
}

void bg_program_clear(bg_program *program)
{
    program->num_pieces = program->num_words = program->num_tallies = program->num_tiles = 0;
}

void bg_program_free(bg_program *program)
{
    bg_workspace_free(program->pieces, program->piece_capacity, sizeof(bg_piece));
    bg_workspace_free(program->tables, program->word_capacity, sizeof(uint64_t));
    bg_workspace_free(program->tallies, program->tally_capacity, sizeof(bg_tally));
    *program = (bg_program){0};
}
