/* Tables of one column, "n", that counts up from a first value. A call that fails fails the test.
 */
#ifndef TESTS_INTEGRATION_NUMBERS_H
#define TESTS_INTEGRATION_NUMBERS_H

#include "tests/support/daemon.h"

#define MIB_OF_ROWS ((int64_t)1 << 17)

/* The caller frees it. */
barge_data *make_numbers(barge_device device, int64_t first, int64_t rows);

barge_status send_numbers(barge_client *client, barge_device device, const char *name,
                          int64_t first, int64_t rows, const barge_send_options *options,
                          barge_ticket **ticket, barge_error *err);

/* The only call here that asserts nothing, and so the only one for other threads. */
bool holds_numbers(barge_table *table, int64_t first, int64_t rows);

/* Receives the oldest table of a name, and checks it. */
void expect_numbers(barge_client *client, const char *name, int64_t first, int64_t rows);

#endif
