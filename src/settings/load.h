/* How a program gets its settings, and answers questions about them. Any thread. */
#ifndef BG_SETTINGS_LOAD_H
#define BG_SETTINGS_LOAD_H

#include "settings/settings.h"

/* Fills `settings` with each fallback. The caller frees it. */
void bg_settings_init(bg_settings *settings);

/* Reads the defaults, then the file, then BARGE_* variables, then the flags. The caller frees
 * `settings`. */
barge_status bg_settings_load(int argc, char **argv, bg_settings *settings, barge_error *err);
void bg_settings_free(bg_settings *settings);

/* Starts the line that `barged --probe-ucx` prints for `barge doctor`. The members of bg_ucx_facts
 * follow, between spaces, with the newest last. */
#define BG_UCX_FACTS_MARK "ucx-facts "

/* If the arguments ask for --help, --version or the like, prints it and returns true. */
bool bg_settings_answer_query(int argc, char **argv);

#endif
