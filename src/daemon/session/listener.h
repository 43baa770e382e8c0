/* The local socket, and who may use it. */
#ifndef BG_DAEMON_SESSION_LISTENER_H
#define BG_DAEMON_SESSION_LISTENER_H

#include "daemon/session/session.h"

typedef struct bg_listener bg_listener;

/* Takes the socket of the daemon's settings, replacing one that a dead daemon left. Clients are
 * accepted once the loop runs. */
barge_status bg_listener_start(bg_sessions *sessions, bg_listener **listener, barge_error *err);
/* Removes the socket, and frees the listener once the loop has run. Accepts NULL. */
void bg_listener_stop(bg_listener *listener);

#endif
