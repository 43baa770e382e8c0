/* How DLPack's types and shapes are spelled in a schema. docs/types.md lists them. Any thread. */
#ifndef BG_INTEROP_TENSOR_TYPE_H
#define BG_INTEROP_TENSOR_TYPE_H

#include "table/metadata.h"
#include "table/source.h"

#include <dlpack/dlpack.h>

#define BG_EXTENSION_NAME "ARROW:extension:name"
#define BG_EXTENSION_METADATA "ARROW:extension:metadata"
#define BG_FIXED_SHAPE_TENSOR "arrow.fixed_shape_tensor"
/* Names the element type of a tensor for which Arrow has none. */
#define BG_DTYPE_KEY "barge:dtype"
/* Gives the shape of a flat tensor whose rows are too long for a fixed-size list. */
#define BG_SHAPE_KEY "barge:shape"

static inline DLDataType bg_dtype(int code, uint64_t bits)
{
    return (DLDataType){.code = (uint8_t)code, .bits = (uint8_t)bits, .lanes = 1};
}

static inline DLDevice bg_dlpack_device(const bg_device *device)
{
    return (DLDevice){.device_type = (DLDeviceType)device->id.type, .device_id = device->id.id};
}

/* These run the deleter, if there is one, of a DLManagedTensorVersioned and of a DLManagedTensor.
 * They accept NULL. */
void bg_tensor_delete(void *tensor);
void bg_legacy_tensor_delete(void *tensor);

typedef struct bg_element_type {
    char format[16];
    char name[32]; /* the value of BG_DTYPE_KEY; empty if the format says it all */
    uint16_t flags;
    uint32_t size; /* in bytes */
} bg_element_type;

/* A static string such as "bfloat16", which leaves out the lanes. */
const char *bg_dtype_name(DLDataType dtype);

/* False if the type is unknown, or its elements are not whole bytes. */
bool bg_element_type_of(DLDataType dtype, bg_element_type *type);

/* The type of a name such as "float32". False if there is none. */
bool bg_dtype_parse(const char *name, DLDataType *dtype);

/* The type of a field whose values are plain numbers or booleans. `outer`, which may be the field
 * itself, is where else BG_DTYPE_KEY may be. */
bool bg_field_dtype(const bg_schema *schema, uint32_t field, uint32_t outer, DLDataType *dtype);

/* Reads the list of whole numbers under `key` in a JSON object. Returns their number; -1 if the key
 * is absent or null; -2 if the list is malformed or longer than BG_MAX_RANK. */
int bg_json_numbers(bg_bytes json, const char *key, int64_t numbers[BG_MAX_RANK]);

#endif
