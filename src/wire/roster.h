/* A roster says which nodes hold a shuffle's rows, and which decide its commits. Any thread, one at
 * a time for each roster. */
#ifndef BG_WIRE_ROSTER_H
#define BG_WIRE_ROSTER_H

#include "wire/shuffle.h"

/* Every holder of a share may be leaving, each with a successor beside it. */
#define BG_MAX_HOLDERS (2 * BARGE_MAX_SHUFFLE_REPLICAS)

/* One life of a node. */
typedef struct bg_member {
    const char *name;
    uint64_t life; /* its incarnation; 0 for whichever life was announced the shuffle */
    bool is_gone; /* that life has ended for certain */
    bool votes, voted; /* in this roster; in the one before it */
} bg_member;

typedef struct bg_replica {
    uint16_t member;
    bool is_whole; /* false while the share is being copied to it */
} bg_replica;

/* The holders of a share: of the partitions that the spec gives to one of its nodes. */
typedef struct bg_replica_set {
    uint64_t stamp; /* the version of the last roster that changed them */
    uint8_t count; /* 0 only for a share with no partitions */
    bg_replica replicas[BG_MAX_HOLDERS];
} bg_replica_set;

/* All zeros is none. It owns its arrays, and the names in them. */
typedef struct bg_roster {
    uint64_t term, version;
    uint32_t decider, num_members, num_shares;
    bg_member *members;
    bg_replica_set *shares;
    void *names;
} bg_roster;

void bg_put_roster(bg_writer *out, const bg_roster *roster);
/* Fills `*roster`, which the caller frees, or returns false if it is malformed for this spec. */
bool bg_roster_decode(bg_bytes bytes, const bg_shuffle_spec *spec, bg_roster *roster);
/* Version 0, in which each of the spec's nodes holds its own share and the first decides. */
bg_roster bg_roster_of_spec(const bg_shuffle_spec *spec);
/* `roster` may borrow its names. The copy does not. */
bg_roster bg_roster_copy(const bg_roster *roster);
void bg_roster_free(bg_roster *roster);

#endif
