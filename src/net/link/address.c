#include "net/link/address.h"

#include "base/text.h"

#include <ctype.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>

static barge_status malformed(const char *text, const char *why, barge_error *err)
{
    return bg_fail(err, BARGE_INVALID_INPUT, "%s is not HOST:PORT: %s", bg_quote(text).text, why);
}

barge_status bg_address_parse(const char *text, bg_address *address, barge_error *err)
{
    const char *colon = strrchr(text, ':');
    if (!colon || strchr(colon, ']'))
        return malformed(text, "it has no port", err);
    size_t digits = strspn(colon + 1, "0123456789");
    unsigned long port = strtoul(colon + 1, NULL, 10);
    if (digits == 0 || digits > 5 || colon[1 + digits] || port > UINT16_MAX)
        return malformed(text, "a port is a number from 0 to 65535", err);

    size_t size = (size_t)(colon - text);
    bool has_brackets = size >= 2 && text[0] == '[' && colon[-1] == ']';
    const char *host = text + has_brackets;
    size -= has_brackets ? 2 : 0;
    if (size == 0 || size >= BG_HOST_SIZE)
        return malformed(text, size ? "the host is too long" : "it has no host", err);
    if (!has_brackets && memchr(host, ':', size))
        return malformed(text, "an IPv6 address goes in brackets, as in [::1]:7700", err);
    for (size_t i = 0; i < size; i++)
        if (!isalnum((unsigned char)host[i]) && !strchr(has_brackets ? ".-_:%" : ".-_", host[i]))
            return malformed(text, "the host has a character that no host name has", err);

    *address = (bg_address){.port = (uint16_t)port};
    memcpy(address->host, host, size);
    return BARGE_OK;
}

char *bg_address_text(const bg_address *address, char text[BG_ADDRESS_TEXT_SIZE])
{
    snprintf(text, BG_ADDRESS_TEXT_SIZE, strpbrk(address->host, ":%") ? "[%s]:%u" : "%s:%u",
             address->host, address->port);
    return text;
}

const struct addrinfo *bg_address_choose(const struct addrinfo *all, unsigned turn)
{
    unsigned count = 1, first = 0;
    for (const struct addrinfo *other = all->ai_next; other; other = other->ai_next, count++)
        if (!first && all->ai_family != AF_INET && other->ai_family == AF_INET)
            first = count;
    for (unsigned skip = (first + turn) % count; skip; skip--)
        all = all->ai_next;
    return all;
}

barge_status bg_address_resolve(const bg_address *address, struct sockaddr_storage *socket_address,
                                barge_error *err)
{
    char port[8];
    snprintf(port, sizeof port, "%u", address->port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *all;
    int code = getaddrinfo(address->host, port, &hints, &all);
    if (code != 0)
        return bg_fail(err, BARGE_INVALID_INPUT, "cannot look up the host %s: %s", address->host,
                       gai_strerror(code));
    const struct addrinfo *chosen = bg_address_choose(all, 0);
    *socket_address = (struct sockaddr_storage){0};
    memcpy(socket_address, chosen->ai_addr, chosen->ai_addrlen);
    freeaddrinfo(all);
    return BARGE_OK;
}

socklen_t bg_socket_address_size(const struct sockaddr_storage *socket_address)
{
    return socket_address->ss_family == AF_INET ? sizeof(struct sockaddr_in)
                                                : sizeof(struct sockaddr_in6);
}

bg_address bg_address_of(const struct sockaddr_storage *socket_address)
{
    bg_address address = {0};
    char port[8] = "0";
    if (getnameinfo((const struct sockaddr *)socket_address, bg_socket_address_size(socket_address),
                    address.host, sizeof address.host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        strcpy(address.host, "unknown");
    address.port = (uint16_t)strtoul(port, NULL, 10);
    return address;
}

bool bg_is_loopback(const struct sockaddr_storage *socket_address)
{
    if (socket_address->ss_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)socket_address)->sin_addr.s_addr) >> 24 == 127;
    const struct in6_addr *ip = &((const struct sockaddr_in6 *)socket_address)->sin6_addr;
    return IN6_IS_ADDR_LOOPBACK(ip) || (IN6_IS_ADDR_V4MAPPED(ip) && ip->s6_addr[12] == 127);
}

bool bg_is_wildcard(const struct sockaddr_storage *socket_address)
{
    if (socket_address->ss_family == AF_INET)
        return ((const struct sockaddr_in *)socket_address)->sin_addr.s_addr == INADDR_ANY;
    return IN6_IS_ADDR_UNSPECIFIED(&((const struct sockaddr_in6 *)socket_address)->sin6_addr);
}
