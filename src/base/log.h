/* Structured log lines on standard error. Any thread. */
#ifndef BG_BASE_LOG_H
#define BG_BASE_LOG_H

#include "base/status.h"

typedef enum bg_log_level { BG_LOG_ERROR, BG_LOG_WARN, BG_LOG_INFO, BG_LOG_DEBUG } bg_log_level;
typedef enum bg_log_format { BG_LOG_LOGFMT, BG_LOG_JSON } bg_log_format;

void bg_log_configure(bg_log_level level, bg_log_format format);

/* One line with the time, the level, `event` (a fixed word such as "peer_down") and the message,
 * which is escaped here. */
void bg_log(bg_log_level level, const char *event, const char *format, ...) BG_PRINTF(3);

#endif
