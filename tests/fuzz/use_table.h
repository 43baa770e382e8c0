/* For targets whose input may yield a table. */
#ifndef TESTS_FUZZ_USE_TABLE_H
#define TESTS_FUZZ_USE_TABLE_H

#include <barge/table.h>

/* Exports a host table, whose content has not been validated, in every way, and reads what comes
 * out. Borrows it. */
void fuzz_use_table(barge_table *table);

#endif
