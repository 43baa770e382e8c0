/* A shared folder in which each daemon keeps a card: a file with its address and its name. It is
 * polled, because network file systems send no notice of another node's changes. */
#include "base/checksum.h"
#include "base/paths.h"
#include "base/text.h"
#include "net/link/peer.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define SUFFIX ".peer"
#define MAX_CARD (BG_ADDRESS_TEXT_SIZE + BG_PEER_MAX_NAME + 2)
#define MAX_CARDS 65536
/* Daemons that start together find each other quickly, and a settled cluster costs little. */
#define FIRST_PAUSE (50 * BG_MILLISECOND)
#define LONGEST_PAUSE (2 * BG_SECOND)
#define SCANS_PER_FULL_READ 16

struct bg_directory {
    bg_self *self;
    bg_peers *peers;
    char *folder, *own_path, *own_card;
    bg_timer timer;
    bg_time pause;
    bg_job job;
    uint64_t scans;

    /* Used by the worker thread while it scans. */
    struct timespec changed_at;
    bool has_read;
    bg_writer cards; /* texts */
};

static barge_status announce(const bg_directory *directory, barge_error *err)
{
    BG_TRY(bg_make_folder(directory->folder, err));
    BG_SCOPED(bg_free_at) char *draft = bg_format("%s.XXXXXX", directory->own_path);
    BG_SCOPED(bg_close_at) int fd = mkostemp(draft, O_CLOEXEC);
    if (fd >= 0 && dprintf(fd, "%s", directory->own_card) > 0 && fchmod(fd, 0644) == 0 &&
        fsync(fd) == 0 && rename(draft, directory->own_path) == 0)
        return BARGE_OK;
    barge_status status = bg_fail_errno(err, "cannot write to peer_dir %s", directory->folder);
    if (fd >= 0)
        unlink(draft);
    return status;
}

static void read_cards(bg_directory *directory, DIR *folder)
{
    size_t count = 0;
    for (struct dirent *entry; count < MAX_CARDS && (entry = readdir(folder));) {
        const char *suffix = strrchr(entry->d_name, '.');
        if (!suffix || strcmp(suffix, SUFFIX) != 0)
            continue;
        char card[MAX_CARD + 1];
        bg_read_small_file(dirfd(folder), entry->d_name, card, sizeof card);
        bg_put_text(&directory->cards, card);
        count++;
    }
    directory->has_read = true;
}

static void scan(bg_job *job)
{
    bg_directory *directory = BG_CONTAINER(job, bg_directory, job);
    if (access(directory->own_path, F_OK) != 0)
        announce(directory, NULL);
    DIR *folder = opendir(directory->folder);
    struct stat facts;
    if (folder && fstat(dirfd(folder), &facts) == 0) {
        /* Two changes can share a time stamp. So an unchanged stamp shows that nothing has
         * changed only once it is some seconds old. */
        bool is_settled = facts.st_mtim.tv_sec == directory->changed_at.tv_sec &&
                          facts.st_mtim.tv_nsec == directory->changed_at.tv_nsec &&
                          time(NULL) - facts.st_mtim.tv_sec > 4;
        directory->changed_at = facts.st_mtim;
        if (!is_settled || directory->scans % SCANS_PER_FULL_READ == 0)
            read_cards(directory, folder);
    }
    if (folder)
        closedir(folder);
}

/* A file that is not a valid card is somebody else's, and is ignored. */
static void heed_card(bg_directory *directory, const char *text)
{
    char card[MAX_CARD + 1];
    snprintf(card, sizeof card, "%s", text);
    const char *name = bg_peer_card_split(card);
    bg_address address;
    if (!name || bg_address_parse(card, &address, NULL) != BARGE_OK ||
        bg_peer_check_name(name, NULL) != BARGE_OK || strcmp(name, directory->self->name) == 0)
        return;
    bg_peer *peer = bg_peer_get(directory->peers, name);
    peer->announced_in = directory->scans;
    if (peer->origin == BG_ADDED)
        return;
    peer->origin = BG_ANNOUNCED;
    bg_peer_keep_linked(peer, &address);
}

static void heed_cards(bg_directory *directory)
{
    for (bg_reader cards = bg_read(bg_written(&directory->cards)); cards.left;)
        heed_card(directory, bg_get_text(&cards));
    BG_LIST_EACH (peer, &directory->peers->all, bg_peer, in_peers)
        if (peer->origin == BG_ANNOUNCED && peer->announced_in != directory->scans)
            bg_peer_stop_dialling(peer);
}

/* Removes the card only if it is still this daemon's: a successor may have replaced it. */
static void retract(bg_job *job)
{
    bg_directory *directory = BG_CONTAINER(job, bg_directory, job);
    char card[MAX_CARD + 1];
    bg_read_small_file(AT_FDCWD, directory->own_path, card, sizeof card);
    if (strcmp(card, directory->own_card) == 0)
        unlink(directory->own_path);
}

static void free_directory(bg_job *job)
{
    bg_directory *directory = BG_CONTAINER(job, bg_directory, job);
    bg_self_release(directory->self);
    free(directory->own_path);
    free(directory->own_card);
    free(directory->folder);
    free(directory);
}

static void start_scan(bg_timer *timer);

static void after_scan(bg_job *job)
{
    bg_directory *directory = BG_CONTAINER(job, bg_directory, job);
    bg_self *self = directory->self;
    if (directory->has_read && !self->is_stopping)
        heed_cards(directory);
    bg_writer_free(&directory->cards);
    directory->has_read = false;
    directory->pause = bg_min(directory->pause * 3 / 2, LONGEST_PAUSE);
    if (self->is_stopping)
        bg_job_start(self->loop, job, retract, free_directory);
    else
        bg_timer_start(self->loop, &directory->timer, bg_after(directory->pause), start_scan);
}

static void start_scan(bg_timer *timer)
{
    bg_directory *directory = BG_CONTAINER(timer, bg_directory, timer);
    directory->scans++;
    bg_job_start(directory->self->loop, &directory->job, scan, after_scan);
}

barge_status bg_directory_open(bg_peers *peers, const char *folder, const bg_address *own,
                               bg_directory **opened, barge_error *err)
{
    bg_self *self = peers->self;
    bg_directory *directory = BG_NEW(bg_directory);
    *directory = (bg_directory){
        .self = self, .peers = peers, .folder = bg_duplicate_text(folder), .pause = FIRST_PAUSE};
    self->num_references++;
    /* The file is named by a hash, because a daemon's name may hold slashes and dots. */
    directory->own_path =
        bg_format("%s/%016" PRIx64 SUFFIX, folder, bg_checksum(self->name, strlen(self->name)));
    char address[BG_ADDRESS_TEXT_SIZE];
    directory->own_card = bg_peer_card_encode(bg_address_text(own, address), self->name);
    barge_status status = announce(directory, err);
    if (status != BARGE_OK) {
        free_directory(&directory->job);
        return status;
    }
    *opened = directory;
    start_scan(&directory->timer);
    return BARGE_OK;
}

void bg_directory_close(bg_directory *directory)
{
    /* Without its timer it is scanning, and after_scan will see that the daemon is stopping. */
    if (!directory || !directory->timer.schedule)
        return;
    bg_timer_stop(&directory->timer);
    bg_job_start(directory->self->loop, &directory->job, retract, free_directory);
}
