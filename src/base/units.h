/* Sizes and times as people write them. Case and spaces make no difference. Any thread. */
#ifndef BG_BASE_UNITS_H
#define BG_BASE_UNITS_H

#include "base/clock.h"
#include "base/text.h"

/* "4096", "512M", "1.5 GiB". K, KB and KiB all mean 1024, and so on up to P. */
barge_status bg_size_parse(const char *text, uint64_t *bytes, barge_error *err);

/* "250ms", "30s", "1.5 min", "2h", "1d". Only 0 may lack a unit. */
barge_status bg_time_parse(const char *text, bg_time *span, barge_error *err);

/* Decimal digits alone. */
barge_status bg_count_parse(const char *text, uint64_t *count, barge_error *err);

/* The exact value in the largest unit that divides it, as the calls above read it. */
bg_short_text bg_size_exact_text(uint64_t bytes);
bg_short_text bg_time_exact_text(bg_time span);

#endif
