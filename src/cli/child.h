/* Running another program to learn something from it. Main thread. */
#ifndef BG_CLI_CHILD_H
#define BG_CLI_CHILD_H

#include "base/bytes.h"

/* Runs `arguments`, which a NULL ends, and appends what it prints on both streams, then a NUL.
 * Returns its wait status, which is 0 on success, or -1 if it could not be started. */
int cli_run_child(const char *const *arguments, bg_writer *output);

#endif
