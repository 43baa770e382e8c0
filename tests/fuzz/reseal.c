#include "tests/fuzz/reseal.h"

#include "base/checked.h"
#include "base/checksum.h"
#include "file/format.h"
#include "pack/manifest.h"

void fuzz_reseal_file(uint8_t *bytes, size_t size)
{
    bg_file_header *header = (bg_file_header *)bytes;
    if (size < sizeof *header || header->header_size < sizeof *header)
        return;
    uint64_t end =
        bg_aligned((uint64_t)header->header_size + header->manifest_size + header->note_size, 8);
    if (end > size)
        return;
    bg_manifest_seal(bytes + header->header_size, header->manifest_size);
    header->checksum = bg_checksum(bytes + BG_FILE_CHECKED_FROM, end - BG_FILE_CHECKED_FROM);
}
