/* The daemon's Unix socket, as both ends name it. Any thread. */
#ifndef BG_IPC_SOCKET_H
#define BG_IPC_SOCKET_H

#include "base/clock.h"
#include "base/status.h"

#include <sys/socket.h>
#include <sys/un.h>

/* The id of a connection's first request, so that it can be refused before it is read. */
#define BG_GREETING_ID 1

/* Refuses a path that is too long. */
barge_status bg_socket_address(const char *path, struct sockaddr_un *address, barge_error *err);

/* Who is at the other end. If that is unknown, the process is 0 and the ids are -1. */
struct ucred bg_socket_peer(int fd);

/* `given`, or $BARGE_SOCKET, or this user's daemon's, or else the system's if that one exists. The
 * caller frees it. */
char *bg_socket_choose(const char *given);

/* Connects, waiting until `deadline` only if the daemon's queue is full. The caller closes `*fd`.
 */
barge_status bg_socket_dial(const char *path, bg_time deadline, int *fd, barge_error *err);

#endif
