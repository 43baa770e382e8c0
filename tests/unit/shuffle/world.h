/* Nodes of the shuffle's state machine in a seeded world with its own time, in which notes are
 * delayed, reordered and doubled, and nodes die. Bodies are arrays of numbers. */
#ifndef TESTS_UNIT_SHUFFLE_WORLD_H
#define TESTS_UNIT_SHUFFLE_WORLD_H

#include "shuffle/node.h"

#define WORLD_MOST_NODES 5

typedef struct world world;

typedef struct world_body {
    world *world;
    size_t references;
    uint64_t rows;
    uint64_t values[];
} world_body;

typedef struct world_node {
    world *world;
    char name[8];
    bg_shuffle_node *machine; /* NULL while it is dead */
    uint64_t life;
    bg_time wake_at;
    const char *peers[WORLD_MOST_NODES]; /* in an order of its own, ended by NULL */
    uint64_t known_life[WORLD_MOST_NODES]; /* of each peer; 0 while it knows it to be down */
} world_node;

typedef void world_action(world *in, void *arg);

struct world {
    uint64_t seed;
    bg_time now;
    unsigned doubling; /* the share of notes that arrive twice, in percent */
    world_node nodes[WORLD_MOST_NODES];
    size_t num_nodes, num_bodies;
    bg_list events;
    void (*watch)(world *in, const bg_note *note); /* sees every note that is sent; may be NULL */
};

/* `made` is zeroed but for its public settings. */
void world_start(world *made, size_t num_nodes);
/* Runs until nothing is left to happen before `end`. */
void world_run(world *in, bg_time end);
/* No task is under way. Checks that no body is left. */
void world_finish(world *in);

uint64_t world_random(world *in, uint64_t bound);
/* Mostly short, and sometimes long enough to be overtaken by much. */
bg_time world_delay(world *in);
void world_later(world *in, bg_time delay, world_action *act, void *arg);

/* The node's tasks have been cancelled. */
void world_kill(world_node *node);
void world_revive(world_node *node);

/* With one reference. */
world_body *world_body_create(world *in, const uint64_t *values, uint64_t rows);
void world_body_release(void *released);

#endif
