#include "interop/sparse.h"

#include "base/checked.h"
#include "interop/convert.h"
#include "interop/tensor_type.h"
#include "pack/table.h"
#include "table/format.h"

#include <inttypes.h>

enum { VALUES, INDICES_0, INDICES_1, POINTERS, FILL, NUM_ARRAYS };

static const char *const array_names[NUM_ARRAYS] = {[VALUES] = "values",
                                                    [INDICES_0] = "indices_0",
                                                    [INDICES_1] = "indices_1",
                                                    [POINTERS] = "pointers_to_1",
                                                    [FILL] = "fill_value"};

#define COORDINATES (1 << INDICES_0 | 1 << INDICES_1)
#define COMPRESSED (1 << POINTERS | 1 << INDICES_1)

static const struct format_facts {
    const char *name;
    uint8_t index_arrays;
    bool is_vector, is_by_column;
} formats[] = {
    [BARGE_SPARSE_DVEC] = {.name = "DVEC", .is_vector = true},
    [BARGE_SPARSE_DMATR] = {.name = "DMATR"},
    [BARGE_SPARSE_DMATC] = {.name = "DMATC", .is_by_column = true},
    [BARGE_SPARSE_CVEC] = {.name = "CVEC", .index_arrays = 1 << INDICES_0, .is_vector = true},
    [BARGE_SPARSE_CSR] = {.name = "CSR", .index_arrays = COMPRESSED},
    [BARGE_SPARSE_CSC] = {.name = "CSC", .index_arrays = COMPRESSED, .is_by_column = true},
    [BARGE_SPARSE_DCSR] = {.name = "DCSR", .index_arrays = COMPRESSED | 1 << INDICES_0},
    [BARGE_SPARSE_DCSC] = {.name = "DCSC",
                           .index_arrays = COMPRESSED | 1 << INDICES_0,
                           .is_by_column = true},
    [BARGE_SPARSE_COOR] = {.name = "COOR", .index_arrays = COORDINATES},
    [BARGE_SPARSE_COOC] = {.name = "COOC", .index_arrays = COORDINATES, .is_by_column = true},
};

static const char *const structures[] = {
    "general",         "symmetric_lower",      "symmetric_upper",      "hermitian_lower",
    "hermitian_upper", "skew_symmetric_lower", "skew_symmetric_upper",
};

enum { IS_ISO = 1, HAS_FILL = 2 };

/* The record that manifests hold. */
typedef struct sparse_record {
    uint32_t format, structure;
    uint64_t shape[2], num_stored;
    uint32_t flags;
    uint8_t reserved[28];
} sparse_record;

_Static_assert(sizeof(sparse_record) == BG_DESCRIPTOR_SIZE, "this record is stored");

const char *barge_sparse_format_name(barge_sparse_format format)
{
    return (size_t)format < BG_COUNT_OF(formats) ? formats[format].name : NULL;
}

const char *barge_sparse_structure_name(barge_sparse_structure structure)
{
    return (size_t)structure < BG_COUNT_OF(structures) ? structures[structure] : NULL;
}

barge_status barge_sparse_format_parse(const char *name, barge_sparse_format *format,
                                       barge_error *err)
{
    name = !name ? "" : !strcmp(name, "COO") ? "COOR" : !strcmp(name, "DMAT") ? "DMATR" : name;
    for (size_t i = BARGE_SPARSE_DVEC; i < BG_COUNT_OF(formats); i++) {
        if (strcmp(name, formats[i].name) == 0) {
            *format = (barge_sparse_format)i;
            return BARGE_OK;
        }
    }
    return bg_fail(err, BARGE_INVALID_INPUT, "unknown sparse format %s", bg_quote(name).text);
}

barge_status barge_sparse_structure_parse(const char *name, barge_sparse_structure *structure,
                                          barge_error *err)
{
    name = name ? name : "";
    for (size_t i = 0; i < BG_COUNT_OF(structures); i++) {
        if (strcmp(name, structures[i]) == 0) {
            *structure = (barge_sparse_structure)i;
            return BARGE_OK;
        }
    }
    return bg_fail(err, BARGE_INVALID_INPUT, "unknown sparse structure %s", bg_quote(name).text);
}

#define bad_descriptor(err, ...) bg_fail(err, BARGE_INVALID_INPUT, "the sparse array: " __VA_ARGS__)

static barge_status check_descriptor(const sparse_record *record, barge_error *err)
{
    if (!barge_sparse_format_name(record->format))
        return bad_descriptor(err, "its format %u is unknown", record->format);
    if (!barge_sparse_structure_name(record->structure))
        return bad_descriptor(err, "its structure %u is unknown", record->structure);
    if (record->flags & ~(IS_ISO | HAS_FILL))
        return bad_descriptor(err, "its flags %#x are unknown", record->flags);
    const struct format_facts *format = &formats[record->format];
    if (record->shape[0] > INT64_MAX || record->shape[1] > (format->is_vector ? 0 : INT64_MAX))
        return bad_descriptor(err, "%s cannot have the shape [%" PRIu64 ", %" PRIu64 "]",
                              format->name, record->shape[0], record->shape[1]);
    if (record->structure &&
        (format->is_vector || !format->index_arrays || record->shape[0] != record->shape[1]))
        return bad_descriptor(err, "%s needs a square matrix with index arrays",
                              structures[record->structure]);
    uint64_t entries;
    if (!bg_multiply(record->shape[0], format->is_vector ? 1 : record->shape[1], &entries))
        entries = UINT64_MAX;
    if (record->num_stored > bg_min(entries, INT64_MAX) ||
        (!format->index_arrays && record->num_stored != entries))
        return bad_descriptor(err, "%s of this shape cannot store %" PRIu64 " values", format->name,
                              record->num_stored);
    return BARGE_OK;
}

barge_status bg_sparse_encode(const barge_sparse *sparse, uint8_t descriptor[BG_DESCRIPTOR_SIZE],
                              barge_error *err)
{
    barge_sparse given = BARGE_SPARSE;
    BG_TRY(bg_options_read(&given, sizeof given, sparse, err));
    sparse_record record = {.format = given.format,
                            .structure = given.structure,
                            .shape = {given.shape[0], given.shape[1]},
                            .num_stored = given.num_stored,
                            .flags = given.is_iso * IS_ISO | given.has_fill * HAS_FILL};
    BG_TRY(check_descriptor(&record, err));
    memcpy(descriptor, &record, sizeof record);
    return BARGE_OK;
}

barge_status barge_table_sparse(const barge_table *table, barge_sparse *sparse, barge_error *err)
{
    if (!table || table->manifest.kind != BARGE_KIND_SPARSE)
        return bg_fail(err, BARGE_INVALID_INPUT, "the table is not a sparse array");
    if (!sparse || sparse->struct_size < sizeof *sparse)
        return bg_fail(err, BARGE_INVALID_INPUT, "start the description from BARGE_SPARSE");
    sparse_record record;
    memcpy(&record, table->manifest.descriptor, sizeof record);
    BG_TRY(check_descriptor(&record, err));
    *sparse = (barge_sparse){.struct_size = sparse->struct_size,
                             .format = record.format,
                             .structure = record.structure,
                             .shape = {record.shape[0], record.shape[1]},
                             .num_stored = record.num_stored,
                             .is_iso = record.flags & IS_ISO,
                             .has_fill = record.flags & HAS_FILL};
    return BARGE_OK;
}

typedef struct sparse_array {
    const bg_source *source;
    bg_schema schema;
    sparse_record descriptor;
    const struct format_facts *format;
    uint32_t fields[NUM_ARRAYS]; /* 0 for an array that the format lacks */
    uint64_t majors; /* the rows, or columns if the format is by column, that the pointers cover */
} sparse_array;

static barge_status check_type(const sparse_array *m, int role, barge_error *err)
{
    uint32_t field = m->fields[role];
    const bg_array *array = &m->source->arrays[field];
    const bg_field *record = &m->schema.fields[field];
    DLDataType dtype;
    if (record->num_children || record->flags & BG_FIELD_SCALAR || array->rank > 1 ||
        !bg_field_dtype(&m->schema, field, field, &dtype))
        return bg_fail_column(err, &m->schema, field, "it must be a tensor of rank 1");
    if (array->null_count && m->source->buffers[array->first_buffer].data)
        return bg_fail_column(err, &m->schema, field, "a sparse array cannot have nulls");
    bool is_index = role != VALUES && role != FILL;
    if (is_index && (dtype.code > kDLUInt || bg_field_format(&m->schema, field)[1]))
        return bg_fail_column(err, &m->schema, field, "it must hold integers");
    if (array->length && !m->source->buffers[array->first_buffer + 1].data)
        return bg_fail_column(err, &m->schema, field, "its buffer is NULL");
    DLDataType values;
    if (role == FILL && bg_field_dtype(&m->schema, m->fields[VALUES], m->fields[VALUES], &values) &&
        memcmp(&dtype, &values, sizeof dtype) != 0)
        return bg_fail_column(err, &m->schema, field, "it must have the type of \"values\"");
    return BARGE_OK;
}

static barge_status find_arrays(sparse_array *m, barge_error *err)
{
    unsigned wanted =
        1 << VALUES | m->format->index_arrays | (m->descriptor.flags & HAS_FILL ? 1 << FILL : 0);
    for (int role = 0; role < NUM_ARRAYS; role++) {
        if (!(wanted & 1 << role))
            continue;
        if (bg_schema_find(&m->schema, array_names[role], &m->fields[role], err) != BARGE_OK)
            return bg_explain(err, BARGE_INVALID_INPUT, "the %s array", m->format->name);
        BG_TRY(check_type(m, role, err));
    }
    if (m->schema.fields[0].num_children != (uint32_t)__builtin_popcount(wanted))
        return bad_descriptor(err, "it has arrays that are no part of %s", m->format->name);
    return BARGE_OK;
}

static barge_status check_lengths(sparse_array *m, barge_error *err)
{
    uint64_t entries = m->descriptor.num_stored;
    bool lists_majors = m->fields[POINTERS] && m->fields[INDICES_0];
    m->majors = lists_majors ? m->source->arrays[m->fields[INDICES_0]].length
                             : m->descriptor.shape[m->format->is_by_column];
    const uint64_t lengths[NUM_ARRAYS] = {[VALUES] = m->descriptor.flags & IS_ISO ? 1 : entries,
                                          [INDICES_0] = lists_majors ? m->majors : entries,
                                          [INDICES_1] = entries,
                                          [POINTERS] = m->majors + 1,
                                          [FILL] = 1};
    for (int role = 0; role < NUM_ARRAYS; role++) {
        uint64_t length = m->source->arrays[m->fields[role]].length;
        if (m->fields[role] && length != lengths[role])
            return bg_fail_column(err, &m->schema, m->fields[role],
                                  "it has %" PRIu64 " elements, and this %s array needs %" PRIu64,
                                  length, m->format->name, lengths[role]);
    }
    return BARGE_OK;
}

static bg_integers integers_of(const sparse_array *m, int role)
{
    uint32_t field = m->fields[role];
    const bg_array *array = &m->source->arrays[field];
    if (!field || array->length == 0)
        return (bg_integers){0};
    int64_t width = (int64_t)m->schema.fields[field].width;
    int64_t stride = array->rank ? m->source->axes[array->first_axis].stride : width;
    const uint8_t *data = m->source->buffers[array->first_buffer + 1].data + array->origin;
    return (bg_integers){.data = data + (int64_t)array->offset * stride,
                         .stride = stride,
                         .width = (uint32_t)width,
                         .is_signed = bg_format_is_signed(bg_field_format(&m->schema, field))};
}

static barge_status report_fault(const sparse_array *m, bg_flawed_item fault, barge_error *err)
{
    static const struct {
        int role;
        const char *cause;
    } flaws[] = {
        [BG_FLAW_RANGE] = {.role = INDICES_1, .cause = "an index is out of range"},
        [BG_FLAW_ORDER] = {.role = INDICES_1, .cause = "indices are unsorted or repeated"},
        [BG_FLAW_MAJOR_RANGE] = {.role = INDICES_0, .cause = "an index is out of range"},
        [BG_FLAW_MAJOR_ORDER] = {.role = INDICES_0, .cause = "indices are unsorted or repeated"},
        [BG_FLAW_POINTER] = {.role = POINTERS,
                             .cause = "pointers must rise from 0 to the number of stored values"},
        [BG_FLAW_TRIANGLE] = {.role = INDICES_1,
                              .cause = "an entry is outside the stored triangle"},
    };
    const char *item = !m->fields[POINTERS]      ? "entry"
                       : m->format->is_by_column ? "stored column"
                                                 : "stored row";
    return bg_fail_column(err, &m->schema, m->fields[flaws[fault.flaw].role], "%s, at %s %" PRIu64,
                          flaws[fault.flaw].cause, item, fault.item);
}

/* The kernel has one item for each stored row. With no rows it would never look at the single
 * pointer, which must still be 0. */
static barge_status check_lone_pointer(const sparse_array *m, barge_error *err)
{
    bg_integers pointers = integers_of(m, POINTERS);
    uint64_t only = 0;
    BG_TRY(bg_copy(bg_host(), &only, m->source->device, pointers.data, pointers.width, err));
    return only || m->descriptor.num_stored
               ? report_fault(m, (bg_flawed_item){.flaw = BG_FLAW_POINTER}, err)
               : BARGE_OK;
}

static barge_status check_indices(const sparse_array *m, barge_error *err)
{
    const sparse_record *record = &m->descriptor;
    bool is_compressed = m->fields[POINTERS], by_column = m->format->is_by_column;
    if (is_compressed && m->majors == 0)
        return check_lone_pointer(m, err);
    bool is_lower = record->structure % 2;
    bg_conversion check = {
        .step = is_compressed ? BG_STEP_CHECK_COMPRESSED : BG_STEP_CHECK_COORDINATES,
        .triangle = record->structure ? (is_lower != by_column ? 1 : -1) : 0,
        .count = is_compressed ? m->majors : record->num_stored,
        .limit = record->num_stored,
        .major_extent = record->shape[by_column],
        .minor_extent = record->shape[!by_column],
        .a = integers_of(m, INDICES_0),
        .b = integers_of(m, INDICES_1),
        .c = integers_of(m, POINTERS),
    };
    bg_flawed_item fault;
    BG_TRY(bg_convert(m->source->device, &check, &fault, err));
    return fault.flaw ? report_fault(m, fault, err) : BARGE_OK;
}

barge_status bg_sparse_check(const bg_source *source, barge_validation level, barge_error *err)
{
    sparse_array m = {.source = source, .schema = bg_source_schema(source)};
    memcpy(&m.descriptor, source->descriptor, sizeof m.descriptor);
    BG_TRY(check_descriptor(&m.descriptor, err));
    m.format = &formats[m.descriptor.format];
    BG_TRY(find_arrays(&m, err));
    BG_TRY(check_lengths(&m, err));
    return level == BARGE_VALIDATE_FULL && m.format->index_arrays ? check_indices(&m, err)
                                                                  : BARGE_OK;
}
