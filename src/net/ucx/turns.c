/* Shares out max_channels, which bounds threads and pinned memory however many peers there are. A
 * carrier that finds none free waits, and one that has had its turn is asked to yield. */
#include "net/ucx/carrier.h"

#include <stdio.h>

/* How long a busy channel is kept while others wait. Opening one takes some milliseconds. */
#define TURN_TIME BG_SECOND
/* A channel that has paused for less than this is probably only between two bodies. */
#define PAUSE_TIME (10 * BG_MILLISECOND)
#define LONGEST_WAIT (60 * BG_SECOND)
#define REVIEW_INTERVAL (2 * BG_MILLISECOND)

typedef struct census {
    size_t num_kept; /* neither yielding nor closing */
    size_t num_unanswered; /* that the peer has yet to match with one of its own */
    struct bg_carrier_channel *least_needed; /* of those that have had their turn */
} census;

static size_t room(const bg_carriers *all)
{
    return all->max_channels - all->num_lanes;
}

static bool has_had_turn(const bg_carrier *carrier)
{
    const struct bg_carrier_channel *channel = &carrier->channel;
    bool is_done = channel->has_moved && !carrier->all->has(carrier, BG_WORK_BODIES) &&
                   bg_now() - channel->used_at > PAUSE_TIME;
    return channel->state == BG_CHANNEL_READY && channel->yield == BG_YIELD_NO &&
           (is_done || bg_now() - channel->turn_began_at > TURN_TIME);
}

static census take_census(const bg_carriers *all)
{
    census seen = {0};
    BG_LIST_EACH (carrier, &all->holding, bg_carrier, channel.in_turns) {
        struct bg_carrier_channel *channel = &carrier->channel;
        seen.num_kept += channel->yield == BG_YIELD_NO;
        seen.num_unanswered += !channel->has_peer_address;
        if (has_had_turn(carrier) &&
            (!seen.least_needed || channel->used_at < seen.least_needed->used_at))
            seen.least_needed = channel;
    }
    return seen;
}

/* At most half of the channels may be waiting for the peer to open its end. Otherwise two daemons
 * could each use all of theirs for that, and neither would have one left to answer with. */
static bool may_open(const bg_carriers *all, const bg_carrier *carrier)
{
    return all->num_channels < room(all) &&
           (carrier->channel.early_address.data || take_census(all).num_unanswered < room(all) / 2);
}

static void serve_waiting(bg_carriers *all)
{
    BG_LIST_EACH (carrier, &all->waiting, bg_carrier, channel.in_turns) {
        if (may_open(all, carrier)) {
            bg_carrier_open(carrier);
        } else if (bg_now() - carrier->channel.turn_began_at > LONGEST_WAIT) {
            char why[BG_PROBLEM_SIZE];
            snprintf(why, sizeof why, "none of the %zu max_channels came free in %d s",
                     all->max_channels, (int)(LONGEST_WAIT / BG_SECOND));
            bg_carrier_decline(carrier, why);
        }
    }
}

/* How many of those that wait could open now if channels came free, given the rule of may_open. */
static size_t count_able_to_open(const bg_carriers *all, const census *seen)
{
    size_t num_asked = 0;
    BG_LIST_EACH (carrier, &all->waiting, bg_carrier, channel.in_turns)
        num_asked += carrier->channel.early_address.data != NULL;
    return num_asked + bg_min(all->waiting.count - num_asked, room(all) / 2 - seen->num_unanswered);
}

static void review(bg_timer *timer)
{
    bg_carriers *all = BG_CONTAINER(timer, bg_carriers, reviewing);
    serve_waiting(all);
    census seen = take_census(all);
    bool has_yielding = seen.num_kept < all->holding.count;
    if (seen.least_needed && seen.num_kept + count_able_to_open(all, &seen) > room(all))
        seen.least_needed->yield = BG_YIELD_FOR_SELF;
    BG_LIST_EACH (carrier, &all->holding, bg_carrier, channel.in_turns)
        if (carrier->channel.yield != BG_YIELD_NO)
            bg_carrier_yield(carrier);
    if (all->waiting.count || has_yielding)
        bg_turns_review_soon(all);
}

void bg_turns_review_soon(bg_carriers *all)
{
    if (!all->reviewing.schedule)
        bg_timer_start(all->self->loop, &all->reviewing, bg_after(REVIEW_INTERVAL), review);
}

void bg_turns_wait(bg_carrier *carrier)
{
    carrier->channel.state = BG_CHANNEL_WAITING;
    carrier->channel.turn_began_at = bg_now();
    bg_list_append(&carrier->all->waiting, &carrier->channel.in_turns);
    serve_waiting(carrier->all);
    if (carrier->all->waiting.count)
        bg_turns_review_soon(carrier->all);
}
