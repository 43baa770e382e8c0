/* Nodes of the shuffle's state machine in a seeded world with its own time, in which notes are
 * delayed, reordered and doubled, nodes die, and the network splits. Bodies are arrays of numbers.
 */
#ifndef TESTS_UNIT_SHUFFLE_WORLD_H
#define TESTS_UNIT_SHUFFLE_WORLD_H

#include "shuffle/node.h"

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
    unsigned networks; /* a bit for each; two nodes reach each other while they share one */
    bg_time wake_at;
    size_t first_peer; /* each lists its peers in an order of its own */
    uint64_t *known_life; /* of each peer; 0 while it knows it to be down */
    uint64_t control_notes; /* those without a body, sent or received */
} world_node;

typedef void world_action(world *in, void *arg);

struct world {
    uint64_t seed;
    bg_time now;
    unsigned doubling; /* the share of notes that arrive twice, in percent */
    bool is_traced; /* it prints each note that arrives */
    bool is_quiet; /* a node hears of a peer only by their first note, which spares a large world */
    void (*watch)(world *in, const world_node *node); /* after each of its steps; may be NULL */
    world_node *nodes;
    size_t num_nodes, num_bodies;
    bg_writer events; /* a heap */
    uint64_t num_events;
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
void world_move(world_node *node, unsigned networks);

/* With one reference. */
world_body *world_body_create(world *in, const uint64_t *values, uint64_t rows);
void world_body_release(void *released);

#endif
