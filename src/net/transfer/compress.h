/* Compresses one chunk with c-blosc2, in the format that docs/peer-protocol.md gives. No I/O. The
 * calls borrow their arguments and take long, so they belong on a worker; any thread may make them.
 */
#ifndef BG_NET_TRANSFER_COMPRESS_H
#define BG_NET_TRANSFER_COMPRESS_H

#include "pack/manifest.h"
#include "wire/peer.h"

/* `plain` has at most BG_PEER_MAX_STAGED bytes, and lies at `offset` in the packed buffer that
 * `manifest` describes. With NULL for that, its items are taken to be bytes. `out` has as much
 * space as `plain` takes. Returns the size in `out`, or 0 if too little would be saved. */
size_t bg_compress(bg_compression codec, bg_bytes plain, const bg_manifest *manifest,
                   uint64_t offset, uint8_t *out);

/* Fills `out` with the `size` bytes whose checksum is `checksum`, or else leaves it untouched and
 * fails: with BARGE_INVALID_INPUT, unless memory is lacking. `out` may overlap `compressed`. */
barge_status bg_decompress(bg_bytes compressed, uint64_t checksum, uint8_t *out, size_t size,
                           barge_error *err);

#endif
