/* A packed table's dictionaries apart from its rows. Each takes one range of the buffer, so equal
 * ones can stand in for each other. One inside another's values is part of that one. Any thread. */
#ifndef BG_PACK_APART_H
#define BG_PACK_APART_H

#include "pack/manifest.h"

/* The first dictionary field from `field` on, or the number of fields. */
uint32_t bg_next_dictionary(const bg_schema *schema, uint32_t field);

/* NOLINTBEGIN(bugprone-macro-parentheses): `field` is a name */
#define BG_EACH_DICTIONARY(field, schema) \
    for (uint32_t field = bg_next_dictionary(schema, 0); field < (schema)->num_fields; \
         field = bg_next_dictionary(schema, (schema)->fields[field].end))
/* NOLINTEND(bugprone-macro-parentheses) */

/* The range that holds all the buffers of a dictionary's values, with their padding. */
bg_extent bg_dictionary_extent(const bg_manifest *manifest, uint32_t field);

/* Appends a manifest over the same buffer, in which the dictionaries have no values unless `keeps`,
 * which may be NULL, is set for their fields. */
barge_status bg_manifest_omit_dictionaries(const bg_manifest *manifest, const bool *keeps,
                                           bg_writer *out, barge_error *err);
/* The same over a buffer from which their ranges have been cut. Fails if the buffers do not lie in
 * the order of their fields, as they do in all that Barge packs. */
barge_status bg_manifest_cut_dictionaries(const bg_manifest *manifest, const bool *keeps,
                                          bg_writer *out, barge_error *err);

/* Gives a dictionary field of the source's last chunk the values that `manifest` describes for
 * `from_field`, which has the same type. Their range is at `bytes`, which the source borrows. */
barge_status bg_source_set_dictionary(bg_source *source, uint32_t field,
                                      const bg_manifest *manifest, uint32_t from_field,
                                      const uint8_t *bytes, barge_error *err);

#endif
