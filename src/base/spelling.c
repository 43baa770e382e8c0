#include "base/spelling.h"

#include "base/checked.h"
#include "base/text.h"

#include <ctype.h>
#include <string.h>

#define MAX_LETTERS 63

static size_t letters_of(const char *text, char letters[MAX_LETTERS])
{
    size_t count = 0;
    for (; *(text += bg_blank_span(text)) && count < MAX_LETTERS; text++)
        if (!strchr("-_", *text))
            letters[count++] = (char)tolower((unsigned char)*text);
    return count;
}

/* Insertions, deletions, replacements and swaps of neighbours each count as one. */
static size_t edit_distance(const char *from, const char *to)
{
    char a[MAX_LETTERS], b[MAX_LETTERS];
    size_t rows = letters_of(from, a), columns = letters_of(to, b);
    uint8_t cost[MAX_LETTERS + 1][MAX_LETTERS + 1];
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            uint64_t best = i + j;
            if (i > 0 && j > 0)
                best = bg_min(bg_min(cost[i - 1][j], cost[i][j - 1]) + 1,
                              cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = bg_min(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = (uint8_t)best;
        }
    }
    return cost[rows][columns];
}

void bg_nearest_offer(bg_nearest *nearest, const char *name)
{
    size_t distance = edit_distance(nearest->typed, name);
    if (!nearest->name || distance < nearest->distance) {
        nearest->name = name;
        nearest->distance = distance;
    }
}
