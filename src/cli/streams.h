/* What send and recv do with a stream. */
#ifndef BG_CLI_STREAMS_H
#define BG_CLI_STREAMS_H

#include "cli/cli.h"

/* Reads the next piece of one input, which is all of it if that has at most `whole_limit` bytes.
 * The caller releases `piece->table`. With a limit of 0, it draws no progress bar. */
barge_status cli_read_piece(const cli_call *call, const cli_input *input, uint64_t whole_limit,
                            cli_piece *piece, barge_error *err);

/* Sends the call's inputs as one stream, and prints the result. It takes over `first`, which has a
 * table if the caller has begun to read. */
barge_status cli_send_stream(barge_client *client, const cli_call *call, const char *name,
                             cli_piece first, barge_error *err);

/* Whether the table opens a stream. */
bool cli_is_opening(const barge_table *table);

/* Removes `opening` from its name, and writes the stream: to `fd` through the converter, or else to
 * a .barge file at `path`. */
barge_status cli_write_stream(barge_client *client, const cli_call *call, barge_table *opening,
                              const char *path, int fd, cli_totals *totals, barge_error *err);

/* Prints what send and recv both say of a stream. The caller ends the JSON object, or the line. */
void cli_begin_stream_result(const cli_call *call, const char *verb, const char *name,
                             const cli_totals *totals);

#endif
