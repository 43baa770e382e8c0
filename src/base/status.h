/* Filling in errors, and guarding invariants. Any thread. */
#ifndef BG_BASE_STATUS_H
#define BG_BASE_STATUS_H

#include <barge/status.h>

#define BG_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

/* Fills `err`, which may be NULL. */
void bg_error_set(barge_error *err, barge_status status, const char *format, ...) BG_PRINTF(3);

/* Fills `err` and yields `status`. A macro, so that the compiler sees which value comes back. */
#define bg_fail(err, status, ...) (bg_error_set(err, status, __VA_ARGS__), (status))

/* Adds errno's text. Exhausted memory or disk is BARGE_NO_SPACE, the rest BARGE_SYSTEM_ERROR. */
barge_status bg_fail_errno(barge_error *err, const char *format, ...) BG_PRINTF(2);

/* Puts "CONTEXT: " before the message that `err` holds, and returns `status`. */
barge_status bg_explain(barge_error *err, barge_status status, const char *format, ...)
    BG_PRINTF(3);

/* Hands on an error that was stored earlier, and returns its status. */
barge_status bg_error_copy(barge_error *err, const barge_error *from);

/* Returns early on failure, so whatever the function holds must be BG_SCOPED. */
#define BG_TRY(call) \
    do { \
        barge_status tried_ = (call); \
        if (tried_ != BARGE_OK) \
            return tried_; \
    } while (0)

/* Calls `release` with the address of a local variable when its scope ends, on every path. The
 * variable needs an initialiser, and may have no other use. */
#define BG_SCOPED(release) __attribute__((cleanup(release), unused))

/* Yields a pointer and sets it to NULL, which moves it out of a scoped variable. */
#define BG_TAKE(pointer) \
    ({ \
        __auto_type taken_ = (pointer); \
        (pointer) = NULL; \
        taken_; \
    })

/* For our own invariants, never for input. Always on. */
#define BG_ASSERT(holds) ((holds) ? (void)0 : bg_broken_invariant(#holds, __FILE__, __LINE__))
__attribute__((noreturn)) void bg_broken_invariant(const char *text, const char *file, int line);

/* Lays the caller's option struct, which may be NULL, older or newer, over the defaults in
 * `options`. A newer struct that sets a field unknown here is refused. */
barge_status bg_options_read(void *options, size_t size, const void *given, barge_error *err);

#endif
