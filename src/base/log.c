#include "base/log.h"

#include "base/text.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

static _Atomic bg_log_level shown_level = BG_LOG_INFO;
static _Atomic bg_log_format line_format = BG_LOG_LOGFMT;

void bg_log_configure(bg_log_level level, bg_log_format format)
{
    shown_level = level;
    line_format = format;
}

static void put_time(bg_writer *line)
{
    struct timespec now;
    struct tm parts;
    char text[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &parts));
    bg_put_format(line, "%s.%03ldZ", text, now.tv_nsec / 1000000);
}

void bg_log(bg_log_level level, const char *event, const char *format, ...)
{
    static const char *const levels[] = {"error", "warn", "info", "debug"};
    if (level > shown_level)
        return;
    char message[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);

    bool json = line_format == BG_LOG_JSON;
    BG_SCOPED(bg_writer_free) bg_writer line = {0};
    bg_put_format(&line, json ? "{\"time\":\"" : "time=");
    put_time(&line);
    bg_put_format(&line,
                  json ? "\",\"level\":\"%s\",\"event\":\"%s\",\"message\":\""
                       : " level=%s event=%s message=\"",
                  levels[level], event);
    bg_put_escaped(&line, message);
    bg_put_format(&line, json ? "\"}\n" : "\"\n");
    fwrite(line.data, 1, line.size, stderr);
}
