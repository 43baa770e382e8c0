/* What the producer and the consumer share: the value of each row, and error handling. */
#ifndef TRIPS_H
#define TRIPS_H

#include <barge/barge.h>

#include <stdio.h>
#include <stdlib.h>

#define ROWS 10000000

/* `call` passes `&err`. */
#define CHECK(call) \
    do { \
        barge_error err; \
        if ((call) != BARGE_OK) { \
            fprintf(stderr, "%s: %s\n", barge_status_name(err.status), err.message); \
            exit(1); \
        } \
    } while (0)

static inline void *allocate(size_t size)
{
    void *memory = calloc(1, size);
    if (!memory) {
        fputs("out of memory\n", stderr);
        exit(1);
    }
    return memory;
}

static inline int64_t trip_id(int64_t row)
{
    return row * 1000003 - 7;
}

static inline double trip_fare(int64_t row)
{
    return 2.5 + (double)(row % 9973) / 8;
}

static inline uint8_t trip_seats(int64_t row)
{
    return (uint8_t)(1 + row % 5);
}

/* NULL is a null. */
static inline const char *trip_city(int64_t row)
{
    static const char *const cities[] = {"Rotterdam", "São Paulo",   NULL, "Thiruvananthapuram", "",
                                         "東京",      "Buenos Aires"};
    return cities[row % 7];
}

#endif
