#include "base/status.h"

#include "base/details_size.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *barge_status_name(barge_status status)
{
    static const char *const names[] = {
        [BARGE_OK] = "Ok",
        [BARGE_INVALID_INPUT] = "InvalidInput",
        [BARGE_TIMEOUT] = "Timeout",
        [BARGE_NO_SPACE] = "NoSpace",
        [BARGE_PEER_UNAVAILABLE] = "PeerUnavailable",
        [BARGE_DATA_LOST] = "DataLost",
        [BARGE_DAEMON_UNAVAILABLE] = "DaemonUnavailable",
        [BARGE_INTERRUPTED] = "Interrupted",
        [BARGE_UNSUPPORTED] = "Unsupported",
        [BARGE_DEVICE_ERROR] = "DeviceError",
        [BARGE_SYSTEM_ERROR] = "SystemError",
        [BARGE_PRODUCER_FAILED] = "ProducerFailed",
    };
    return (size_t)status < sizeof names / sizeof *names ? names[status] : "Error";
}

const char *barge_version(void)
{
    return BARGE_VERSION;
}

/* Formats into a scratch buffer first, because an argument may be the old message. If that is the
 * cause, its details stay. */
__attribute__((format(printf, 4, 0))) static void set_message(barge_error *err, barge_status status,
                                                              const char *cause, const char *format,
                                                              va_list args)
{
    if (!err)
        return;
    char message[BG_DETAILS_END];
    size_t details_size = cause == err->message ? bg_details_size(err) : 0;
    size_t size = sizeof message - details_size;
    int used = vsnprintf(message, size, format, args);
    if (cause && used >= 0 && (size_t)used + 3 < size)
        snprintf(message + used, size - (size_t)used, ": %.*s", (int)size - used - 3, cause);
    bg_set_details_size(err, details_size);
    err->status = status;
    memcpy(err->message, message, strlen(message) + 1);
}

void bg_error_set(barge_error *err, barge_status status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    set_message(err, status, NULL, format, args);
    va_end(args);
}

barge_status bg_fail_errno(barge_error *err, const char *format, ...)
{
    int code = errno;
    bool exhausted = code == ENOMEM || code == ENOSPC || code == EDQUOT;
    barge_status status = exhausted ? BARGE_NO_SPACE : BARGE_SYSTEM_ERROR;
    char text[128];
    va_list args;
    va_start(args, format);
    set_message(err, status, strerror_r(code, text, sizeof text), format, args);
    va_end(args);
    return status;
}

barge_status bg_explain(barge_error *err, barge_status status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    set_message(err, status, err ? err->message : NULL, format, args);
    va_end(args);
    return status;
}

barge_status bg_error_copy(barge_error *err, const barge_error *from)
{
    if (from->status != BARGE_OK && err)
        *err = *from;
    return from->status;
}

void bg_broken_invariant(const char *text, const char *file, int line)
{
    fprintf(stderr, "barge: %s:%d: broken invariant: %s\n", file, line, text);
    abort();
}

barge_status bg_options_read(void *options, size_t size, const void *given, barge_error *err)
{
    if (!given)
        return BARGE_OK;
    size_t given_size = *(const size_t *)given;
    if (given_size < sizeof(size_t) || given_size > 4096)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "the options' struct_size is %zu: start from the BARGE_*_OPTIONS macro",
                       given_size);
    for (size_t at = size; at < given_size; at++)
        if (((const char *)given)[at])
            return bg_fail(err, BARGE_UNSUPPORTED, "an option is newer than libbarge %s",
                           BARGE_VERSION);
    memcpy(options, given, given_size < size ? given_size : size);
    return BARGE_OK;
}
