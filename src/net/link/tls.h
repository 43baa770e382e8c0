/* TLS 1.3 with the cluster key as the pre-shared key, and no certificates. One thread. */
#ifndef BG_NET_LINK_TLS_H
#define BG_NET_LINK_TLS_H

#include "net/link/key.h"

#include <openssl/ssl.h>

/* Its owner may replace `keys` at any time; later handshakes use the new ones. */
typedef struct bg_tls {
    SSL_CTX *context;
    bg_cluster_keys keys;
} bg_tls;

/* `tls` stays at one address until bg_tls_close, which also accepts one of all zeros. */
barge_status bg_tls_open(bg_tls *tls, barge_error *err);
void bg_tls_close(bg_tls *tls);

/* The caller frees what these return. A dialler offers one key: number `attempt`, modulo their
 * count. A listener accepts any. */
SSL *bg_tls_dial(bg_tls *tls, size_t attempt);
SSL *bg_tls_answer(bg_tls *tls);

#endif
