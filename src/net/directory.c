/* A shared folder in which each daemon keeps a file with its address and its name. It is polled,
 * because network file systems send no notice of another node's changes. */
#include "base/checksum.h"
#include "base/paths.h"
#include "base/text.h"
#include "net/state.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define SUFFIX ".peer"
#define MAX_CARD (BG_ADDRESS_TEXT_SIZE + BG_MAX_PEER_NAME + 2)
#define MAX_CARDS 65536
/* Daemons that start together find each other quickly, and a settled cluster costs little. */
#define FIRST_PAUSE (50 * BG_MILLISECOND)
#define LONGEST_PAUSE (2 * BG_SECOND)
#define SCANS_PER_FULL_READ 16

typedef struct bg_directory {
    bg_net *net;
    char *folder;
    bg_writer own_path, own_card;
    bg_timer timer;
    bg_time pause;
    bg_job job;
    uint64_t scans;
    bool is_scanning;

    /* A scan's own. */
    struct timespec changed_at;
    bool has_read;
    bg_writer cards; /* texts */
} bg_directory;

/* Gives "" for anything that is not a small file. */
static void read_card(int folder, const char *name, char card[MAX_CARD + 1])
{
    int fd = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    ssize_t size = fd < 0 ? 0 : read(fd, card, MAX_CARD + 1);
    card[size > 0 && size <= MAX_CARD ? size : 0] = 0;
    if (fd >= 0)
        close(fd);
}

static barge_status announce(const bg_directory *directory, barge_error *err)
{
    BG_TRY(bg_make_folder(directory->folder, err));
    const char *path = (const char *)directory->own_path.data;
    bg_writer name = {0};
    bg_put_format(&name, "%s.XXXXXX", path);
    char *draft = (char *)name.data;
    bg_bytes card = bg_written(&directory->own_card);
    int fd = mkostemp(draft, O_CLOEXEC);
    barge_status status = BARGE_OK;
    if (fd < 0 || write(fd, card.data, card.size) != (ssize_t)card.size || fchmod(fd, 0644) != 0 ||
        fsync(fd) != 0 || rename(draft, path) != 0)
        status = bg_fail_errno(err, "cannot write to peer_dir %s", directory->folder);
    if (fd >= 0)
        close(fd);
    if (fd >= 0 && status != BARGE_OK)
        unlink(draft);
    bg_writer_free(&name);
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
        read_card(dirfd(folder), entry->d_name, card);
        bg_put_text(&directory->cards, card);
        count++;
    }
    directory->has_read = true;
}

static void scan(bg_job *job)
{
    bg_directory *directory = BG_CONTAINER(job, bg_directory, job);
    if (access((const char *)directory->own_path.data, F_OK) != 0)
        announce(directory, NULL);
    DIR *folder = opendir(directory->folder);
    struct stat facts;
    if (folder && fstat(dirfd(folder), &facts) == 0) {
        /* Two changes can share a time stamp, so a fresh stamp proves nothing. */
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

/* A card is the address on one line, and then the name. Anything else is somebody else's file. */
static void heed_card(bg_directory *directory, const char *card)
{
    char text[MAX_CARD + 1];
    snprintf(text, sizeof text, "%s", card);
    char *name = strchr(text, '\n');
    size_t size = strlen(text);
    if (!name || text[size - 1] != '\n' || name == text + size - 1)
        return;
    text[size - 1] = *name++ = 0;
    bg_address address;
    if (bg_address_parse(text, &address, NULL) != BARGE_OK ||
        bg_peer_check_name(name, NULL) != BARGE_OK || strcmp(name, directory->net->name) == 0)
        return;
    bg_peer *peer = bg_peer_get(directory->net, name);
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
    BG_LIST_EACH (peer, &directory->net->peers, bg_peer, link)
        if (peer->origin == BG_ANNOUNCED && peer->announced_in != directory->scans)
            bg_peer_stop_dialling(peer);
}

/* A later life of this daemon may have replaced the card already. */
static void retract(bg_job *job)
{
    bg_directory *directory = BG_CONTAINER(job, bg_directory, job);
    const char *path = (const char *)directory->own_path.data;
    char card[MAX_CARD + 1];
    read_card(AT_FDCWD, path, card);
    if (strcmp(card, (const char *)directory->own_card.data) == 0)
        unlink(path);
}

static void free_directory(bg_job *job)
{
    bg_directory *directory = BG_CONTAINER(job, bg_directory, job);
    bg_net_let_go(directory->net);
    bg_writer_free(&directory->own_path);
    bg_writer_free(&directory->own_card);
    free(directory->folder);
    free(directory);
}

static void start_scan(bg_timer *timer);

static void after_scan(bg_job *job)
{
    bg_directory *directory = BG_CONTAINER(job, bg_directory, job);
    bg_net *net = directory->net;
    if (directory->has_read && !net->is_stopping)
        heed_cards(directory);
    bg_writer_free(&directory->cards);
    directory->is_scanning = directory->has_read = false;
    directory->pause = bg_min(directory->pause * 3 / 2, LONGEST_PAUSE);
    if (net->is_stopping)
        bg_job_start(net->loop, job, retract, free_directory);
    else
        bg_timer_start(net->loop, &directory->timer, bg_after(directory->pause), start_scan);
}

static void start_scan(bg_timer *timer)
{
    bg_directory *directory = BG_CONTAINER(timer, bg_directory, timer);
    directory->scans++;
    directory->is_scanning = true;
    bg_job_start(directory->net->loop, &directory->job, scan, after_scan);
}

barge_status bg_directory_open(bg_net *net, const char *folder, const bg_address *own,
                               barge_error *err)
{
    bg_directory *directory = BG_NEW(bg_directory);
    *directory = (bg_directory){net, bg_duplicate_text(folder), .pause = FIRST_PAUSE};
    bg_net_hold(net);
    /* A name is never a path. */
    bg_put_format(&directory->own_path, "%s/%016" PRIx64 SUFFIX, folder,
                  bg_checksum(net->name, strlen(net->name)));
    char address[BG_ADDRESS_TEXT_SIZE];
    bg_put_format(&directory->own_card, "%s\n%s\n", bg_address_text(own, address), net->name);
    barge_status status = announce(directory, err);
    if (status != BARGE_OK) {
        free_directory(&directory->job);
        return status;
    }
    net->directory = directory;
    start_scan(&directory->timer);
    return BARGE_OK;
}

void bg_directory_close(bg_net *net)
{
    bg_directory *directory = net->directory;
    net->directory = NULL;
    if (!directory || directory->is_scanning)
        return;
    bg_timer_stop(&directory->timer);
    bg_job_start(net->loop, &directory->job, retract, free_directory);
}
