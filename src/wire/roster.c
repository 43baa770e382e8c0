#include "wire/roster.h"

#include "base/checked.h"
#include "base/memory.h"

/* An empty name, a life and three flags. */
#define LEAST_MEMBER_SIZE 16

static void code_member(bg_codec codec, bg_member *member)
{
    bg_code_text(codec, &member->name);
    BG_CODE(codec, member->life);
    bg_code_flag(codec, &member->is_gone);
    bg_code_flag(codec, &member->votes);
    bg_code_flag(codec, &member->voted);
}

static void code_share(bg_codec codec, bg_replica_set *share, uint32_t num_members)
{
    BG_CODE(codec, share->stamp);
    BG_CODE_CHOICE(codec, share->count, BG_MAX_HOLDERS);
    bool has_whole = false;
    BG_EACH (replica, share->replicas, bg_min(share->count, (uint64_t)BG_MAX_HOLDERS)) {
        BG_CODE(codec, replica->member);
        bg_code_flag(codec, &replica->is_whole);
        bg_codec_require(codec, replica->member < num_members);
        has_whole |= replica->is_whole;
    }
    bg_codec_require(codec, has_whole || share->count == 0);
}

void bg_put_roster(bg_writer *out, const bg_roster *roster)
{
    bg_put_u64(out, roster->term);
    bg_put_u64(out, roster->version);
    bg_put_u32(out, roster->decider);
    bg_put_u32(out, roster->num_members);
    BG_EACH (member, roster->members, roster->num_members)
        code_member((bg_codec){.out = out}, member);
    BG_EACH (share, roster->shares, roster->num_shares)
        code_share((bg_codec){.out = out}, share, roster->num_members);
}

static bool decode(bg_bytes bytes, uint32_t num_shares, bg_roster *roster)
{
    *roster = (bg_roster){.num_shares = num_shares, .names = bg_duplicate(bytes.data, bytes.size)};
    bg_reader in = bg_read(bg_bytes_at(roster->names, bytes.size));
    roster->term = bg_get_u64(&in);
    roster->version = bg_get_u64(&in);
    roster->decider = bg_get_u32(&in);
    roster->num_members = bg_get_count(&in, LEAST_MEMBER_SIZE);
    if (roster->decider >= roster->num_members || roster->num_members > BG_MAX_SHUFFLE_NODES)
        return false;
    roster->members = bg_alloc(roster->num_members, sizeof *roster->members);
    roster->shares = bg_alloc(num_shares, sizeof *roster->shares);
    BG_EACH (member, roster->members, roster->num_members)
        code_member((bg_codec){.in = &in}, member);
    BG_EACH (share, roster->shares, num_shares)
        code_share((bg_codec){.in = &in}, share, roster->num_members);
    return !in.failed;
}

static uint32_t period_of(const bg_shuffle_spec *spec)
{
    return (uint32_t)bg_min(spec->owners.size / sizeof(uint32_t), spec->partitions);
}

bool bg_roster_decode(bg_bytes bytes, const bg_shuffle_spec *spec, bg_roster *roster)
{
    bool is_sound = decode(bytes, spec->nodes.count, roster) &&
                    roster->members[roster->decider].votes &&
                    (roster->version || roster->num_members == spec->nodes.count);
    for (uint32_t partition = 0; is_sound && partition < period_of(spec); partition++)
        is_sound = roster->shares[bg_shuffle_owner(spec, partition)].count;
    if (!is_sound)
        bg_roster_free(roster);
    return is_sound;
}

bg_roster bg_roster_of_spec(const bg_shuffle_spec *spec)
{
    bg_reader names = spec->nodes.texts;
    uint32_t count = spec->nodes.count;
    bg_roster roster = {.num_members = count,
                        .num_shares = count,
                        .members = bg_alloc(count, sizeof *roster.members),
                        .shares = bg_alloc(count, sizeof *roster.shares),
                        .names = bg_duplicate(names.at, names.left)};
    names.at = roster.names;
    BG_EACH (member, roster.members, count)
        member->name = bg_get_text(&names);
    roster.members[0].votes = roster.members[0].voted = true;
    for (uint32_t partition = 0; partition < period_of(spec); partition++) {
        uint32_t owner = bg_shuffle_owner(spec, partition);
        roster.shares[owner] = (bg_replica_set){
            .count = 1, .replicas = {{.member = (uint16_t)owner, .is_whole = true}}};
    }
    return roster;
}

bg_roster bg_roster_copy(const bg_roster *roster)
{
    BG_SCOPED(bg_writer_free) bg_writer encoded = {0};
    bg_put_roster(&encoded, roster);
    bg_roster copy;
    bool is_sound = decode(bg_written(&encoded), roster->num_shares, &copy);
    BG_ASSERT(is_sound);
    return copy;
}

void bg_roster_free(bg_roster *roster)
{
    free(roster->members);
    free(roster->shares);
    free(roster->names);
    *roster = (bg_roster){0};
}
