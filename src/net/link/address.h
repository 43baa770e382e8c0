/* HOST:PORT, as people write it and as sockets need it. Any thread. */
#ifndef BG_NET_LINK_ADDRESS_H
#define BG_NET_LINK_ADDRESS_H

#include "base/status.h"

#include <netdb.h>

#define BG_HOST_SIZE 256
#define BG_ADDRESS_TEXT_SIZE (BG_HOST_SIZE + 8)

typedef struct bg_address {
    char host[BG_HOST_SIZE]; /* a name or a number, without brackets */
    uint16_t port;
} bg_address;

/* Reads "node7:7700", "10.0.0.7:7700" or "[fe80::1%eth0]:7700". It looks nothing up. */
barge_status bg_address_parse(const char *text, bg_address *address, barge_error *err);

/* Writes what bg_address_parse reads into the caller's `text`, and returns it. */
char *bg_address_text(const bg_address *address, char text[BG_ADDRESS_TEXT_SIZE]);

/* Goes round a host's addresses as `turn` grows, starting from its first IPv4 one. */
const struct addrinfo *bg_address_choose(const struct addrinfo *all, unsigned turn);
/* Looks the host up, which may block, and takes its first address. */
barge_status bg_address_resolve(const bg_address *address, struct sockaddr_storage *socket_address,
                                barge_error *err);

/* The numeric form of an IPv4 or IPv6 socket address. */
bg_address bg_address_of(const struct sockaddr_storage *socket_address);
socklen_t bg_socket_address_size(const struct sockaddr_storage *socket_address);
bool bg_is_loopback(const struct sockaddr_storage *socket_address);
/* Whether it is 0.0.0.0 or ::, which stand for every interface. */
bool bg_is_wildcard(const struct sockaddr_storage *socket_address);

#endif
