/* Finding the name that someone meant to type. Any thread. */
#ifndef BG_BASE_SPELLING_H
#define BG_BASE_SPELLING_H

#include <stddef.h>

/* Start with `typed` alone set, and offer each valid name. It borrows the strings. */
typedef struct bg_nearest {
    const char *typed;
    const char *name; /* the best so far */
    size_t distance; /* in edits; case, spaces, dashes and underscores cost none */
} bg_nearest;

void bg_nearest_offer(bg_nearest *nearest, const char *name);

#endif
