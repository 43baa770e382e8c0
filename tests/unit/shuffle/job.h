/* A job in the simulated world. Every attempt puts rows of its own, so a read that mixed two
 * attempts, missed a put or doubled one would show. Its tasks check all that they are told. */
#ifndef TESTS_UNIT_SHUFFLE_JOB_H
#define TESTS_UNIT_SHUFFLE_JOB_H

#include "tests/support/check.h"
#include "tests/unit/shuffle/world.h"

#include <inttypes.h>

#define MOST_MAPS 4
#define MOST_PARTITIONS 6
#define MOST_ACTORS 128
#define MOST_LIVES 32
#define TIMEOUT (20 * BG_SECOND)
#define TTL (200 * BG_SECOND)

typedef enum role { CREATOR, WRITER, READER, SIZER, DROPPER } role;
typedef enum stage { UNBORN, JOINING, JOINED, REJOINING, REJOINED, WRITING, WAITING, OVER } stage;

/* A task of the job: it joins the shuffle on some node, and does one thing there. */
typedef struct actor {
    struct history *job;
    role role;
    stage stage;
    uint32_t index; /* its map or partition */
    world_node *node;
    bg_shuffle_task task;
    bg_writer spec;
    uint64_t shuffle, attempt;
    unsigned puts_left;
    bool will_die, has_committed;
    uint64_t max_bytes;
    bg_read_selection wanted;
    bg_writer rows[MOST_PARTITIONS]; /* what it has put, or read */
} actor;

typedef struct decision {
    uint64_t shuffle;
    const actor *winners[MOST_MAPS];
} decision;

typedef struct tally {
    uint64_t exact, lost, late, beaten, new_deciders;
} tally;

/* The test zeroes it, and fills the members up to `tally`. */
typedef struct history {
    world world;
    uint64_t number;
    uint32_t maps, partitions, replicas;
    bool has_owners;
    bool may_fail; /* else any error fails the test, and a task whose node dies is run again */
    world_action *created; /* is given the history once a CREATOR has made the shuffle */
    tally *tally;
    uint64_t id; /* from then on; until then every task creates or joins by name */
    bool has_changed_decider;
    actor actors[MOST_ACTORS];
    size_t num_actors;
    decision decisions[MOST_LIVES];
    uint64_t last_row;
} history;

#define expect(job, holds) \
    do { \
        if (!(holds)) \
            fail_msg("history %" PRIu64 ": %s", (job)->number, #holds); \
    } while (0)

/* The `watch` of a history's world. */
void job_watch(world *in, const world_node *node);
void job_add(history *job, role kind, uint32_t index, bg_time delay);
/* Kills a live node, with its tasks. */
void job_kill(history *job, world_node *node);
/* Once every map has a winner. */
uint64_t job_winning_bytes(history *job);
/* Checks that every task has ended, and finishes the world. */
void job_finish(history *job);

#endif
