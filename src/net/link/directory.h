/* A shared folder in which each daemon keeps a card: a file with its address and its name. It is
 * polled, because network file systems send no notice of another node's changes. Loop's thread. */
#ifndef BG_NET_LINK_DIRECTORY_H
#define BG_NET_LINK_DIRECTORY_H

#include "net/link/peer.h"

typedef struct bg_directory bg_directory;

/* Writes this daemon's card, which blocks, and from then on adds the others' to `peers`. */
barge_status bg_directory_open(bg_peers *peers, const char *folder, const bg_address *own,
                               bg_directory **opened, barge_error *err);
/* Once the daemon is stopping: removes the card, and frees the directory later. Accepts NULL. */
void bg_directory_close(bg_directory *directory);

#endif
