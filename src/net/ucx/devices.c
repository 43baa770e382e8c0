#include "net/ucx/devices.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/paths.h"
#include "base/text.h"
#include "net/link/address.h"

#include <fcntl.h>
#include <glob.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdio.h>
#include <unistd.h>

/* Of each kind, unless they are named. A context can hold 128 pairs of a transport and a
 * device, and an RDMA port takes up to six. */
#define MAX_UNNAMED 16

typedef struct nic {
    char name[BG_DEVICE_NAME_SIZE]; /* "eth0" or "mlx5_0:1" */
    bool is_rdma, is_virtual_function;
    /* Its transport signals no events, so a channel's thread would never wake. */
    bool is_efa;
    bool is_active; /* of a port */
    bool is_default; /* an active port, or an interface of `listen` */
    bool is_named;
} nic;

typedef struct nic_list {
    nic *all;
    size_t count, capacity;
} nic_list;

static void free_nics(nic_list *nics)
{
    free(nics->all);
}

/* An interface is met once for each of its addresses. */
static nic *entry_for(nic_list *nics, const char *name)
{
    for (size_t i = 0; i < nics->count; i++)
        if (strcmp(nics->all[i].name, name) == 0)
            return &nics->all[i];
    BG_ASSERT(bg_reserve(&nics->all, &nics->capacity, nics->count + 1, sizeof(nic), NULL) ==
              BARGE_OK);
    nic *made = &nics->all[nics->count++];
    *made = (nic){0};
    snprintf(made->name, sizeof made->name, "%s", name);
    return made;
}

static bool is_on_interface(const struct sockaddr_storage *listen, const struct ifaddrs *interface)
{
    if (bg_is_wildcard(listen))
        return true;
    if (bg_is_loopback(listen))
        return interface->ifa_flags & IFF_LOOPBACK;
    if (listen->ss_family == AF_INET)
        return ((const struct sockaddr_in *)interface->ifa_addr)->sin_addr.s_addr ==
               ((const struct sockaddr_in *)listen)->sin_addr.s_addr;
    return IN6_ARE_ADDR_EQUAL(&((const struct sockaddr_in6 *)interface->ifa_addr)->sin6_addr,
                              &((const struct sockaddr_in6 *)listen)->sin6_addr);
}

static barge_status find_interfaces(const struct sockaddr_storage *listen, nic_list *nics,
                                    barge_error *err)
{
    struct ifaddrs *all;
    if (getifaddrs(&all) != 0)
        return bg_fail_errno(err, "cannot list the network interfaces");
    bool has_listen = false;
    for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
        if (!each->ifa_addr || each->ifa_addr->sa_family != listen->ss_family ||
            !(each->ifa_flags & IFF_UP))
            continue;
        char name[IF_NAMESIZE];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(each->ifa_name, ":"), each->ifa_name);
        has_listen |= entry_for(nics, name)->is_default |= is_on_interface(listen, each);
    }
    freeifaddrs(all);
    if (!has_listen)
        return bg_fail(err, BARGE_INVALID_INPUT, "no network interface has the address %s",
                       bg_address_of(listen).host);
    return BARGE_OK;
}

/* Whether `device` has that link, and its target ends with `ending`. */
static bool has_link(const char *folder, const char *device, const char *link, const char *ending)
{
    char path[PATH_MAX], target[PATH_MAX] = "";
    snprintf(path, sizeof path, "%s/%s/device/%s", folder, device, link);
    ssize_t length = readlink(path, target, sizeof target - 1);
    return length >= (ssize_t)strlen(ending) && !strcmp(target + length - strlen(ending), ending);
}

static void find_rdma_ports(const char *folder, nic_list *nics)
{
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%s/*/ports/*/state", folder);
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char device[64], port[4], name[BG_DEVICE_NAME_SIZE], state[64];
        if (sscanf(found.gl_pathv[i] + strlen(folder), "/%63[^/]/ports/%3[0-9]", device, port) != 2)
            continue;
        snprintf(name, sizeof name, "%s:%s", device, port);
        nic *made = entry_for(nics, name);
        made->is_rdma = true;
        made->is_virtual_function = has_link(folder, device, "physfn", "");
        made->is_efa = has_link(folder, device, "driver", "/efa");
        bg_read_small_file(AT_FDCWD, found.gl_pathv[i], state, sizeof state);
        made->is_active = strncmp(state, "4:", 2) == 0;
        made->is_default = !made->is_efa && made->is_active;
    }
    globfree(&found);
}

size_t bg_count_rdma_ports(const char *rdma_folder)
{
    BG_SCOPED(free_nics) nic_list nics = {0};
    find_rdma_ports(rdma_folder, &nics);
    size_t count = 0;
    for (size_t i = 0; i < nics.count; i++)
        count += nics.all[i].is_default;
    return count;
}

static barge_status refuse_name(const nic_list *nics, const char *name, barge_error *err)
{
    BG_SCOPED(bg_writer_free) bg_writer known = {0};
    for (size_t i = 0; i < nics->count; i++)
        bg_put_format(&known, "%s%s", i ? ", " : "", nics->all[i].name);
    return bg_fail(err, BARGE_INVALID_INPUT,
                   "ucx_devices, or else UCX_NET_DEVICES, names %s, but this node has only %s",
                   bg_quote(name).text, known.data);
}

/* As for UCX, a device's name stands for all its ports. */
static barge_status mark_name(nic_list *nics, const char *name, bool is_excluded, barge_error *err)
{
    bool exists = false;
    size_t length = strlen(name);
    for (size_t i = 0; i < nics->count; i++) {
        nic *each = &nics->all[i];
        if (strncmp(each->name, name, length) != 0 ||
            (each->name[length] && each->name[length] != ':'))
            continue;
        if (each->is_efa && !is_excluded)
            return bg_fail(err, BARGE_UNSUPPORTED,
                           "ucx_devices names %s, an EFA device, which Barge uses only through "
                           "its network interface",
                           bg_quote(name).text);
        exists = true;
        each->is_named = !is_excluded;
        each->is_default &= !is_excluded;
    }
    return exists || is_excluded ? BARGE_OK : refuse_name(nics, name, err);
}

static barge_status mark_names(nic_list *nics, const char *wanted, barge_error *err)
{
    if (strcmp(wanted, "all") == 0)
        return BARGE_OK;
    bool is_excluded = wanted[0] == '^';
    BG_SCOPED(bg_free_at) char *names = bg_duplicate_text(wanted + is_excluded);
    for (char *name, *rest = names; (name = strtok_r(rest, ", ", &rest));)
        BG_TRY(mark_name(nics, name, is_excluded, err));
    return BARGE_OK;
}

static size_t count_named(const nic_list *nics, bool is_rdma)
{
    size_t count = 0;
    for (size_t i = 0; i < nics->count; i++)
        count += nics->all[i].is_named && nics->all[i].is_rdma == is_rdma;
    return count;
}

/* Physical functions go first, since SR-IOV can give each of them dozens of virtual ones. */
static void name_defaults(nic_list *nics, bool is_rdma)
{
    size_t count = 0;
    for (int is_virtual = 0; is_virtual < 2; is_virtual++)
        for (size_t i = 0; i < nics->count; i++) {
            nic *each = &nics->all[i];
            if (each->is_default && each->is_rdma == is_rdma &&
                each->is_virtual_function == is_virtual)
                each->is_named = ++count <= MAX_UNNAMED;
        }
    if (count > MAX_UNNAMED)
        bg_log(BG_LOG_WARN, "ucx_devices_left_out",
               "UCX gets the first %d of %zu %s; choose others with ucx_devices", MAX_UNNAMED,
               count, is_rdma ? "RDMA ports" : "network interfaces");
}

static void complete_names(nic_list *nics, bool is_loopback)
{
    /* A daemon on loopback opens nothing to the network, whatever ucx_devices names. */
    for (size_t i = 0; i < nics->count && is_loopback; i++)
        nics->all[i].is_named = false;
    if (!is_loopback && !count_named(nics, true) && !count_named(nics, false))
        name_defaults(nics, true);
    if (!count_named(nics, false))
        name_defaults(nics, false);
}

static const char *why_no_rdma(const nic_list *nics)
{
    bool has_port = false, has_active_port = false;
    for (size_t i = 0; i < nics->count; i++) {
        const nic *each = &nics->all[i];
        if (!each->is_rdma || each->is_efa)
            continue;
        if (each->is_active && each->is_named)
            return "";
        has_port = true;
        has_active_port |= each->is_active;
    }
    if (has_active_port)
        return "ucx_devices, or else UCX_NET_DEVICES, leaves out this node's active RDMA ports";
    return has_port ? "this node has RDMA ports, but none was active when the daemon started" : "";
}

static barge_status write_list(const nic_list *nics, bg_ucx_devices *chosen, barge_error *err)
{
    size_t num_interfaces = count_named(nics, false), num_ports = count_named(nics, true), used = 0;
    if (num_interfaces + num_ports == 0 || num_interfaces + num_ports > BG_MAX_UCX_DEVICES)
        return bg_fail(err, BARGE_INVALID_INPUT,
                       "ucx_devices leaves %zu devices, and UCX takes from 1 to %d",
                       num_interfaces + num_ports, BG_MAX_UCX_DEVICES);
    *chosen = (bg_ucx_devices){.num_interfaces = num_interfaces, .num_rdma_ports = num_ports};
    for (size_t i = 0; i < nics->count; i++)
        if (nics->all[i].is_named)
            used += (size_t)snprintf(chosen->list + used, sizeof chosen->list - used, "%s%s",
                                     used ? "," : "", nics->all[i].name);
    return BARGE_OK;
}

barge_status bg_ucx_devices_choose(const struct sockaddr_storage *listen, const char *wanted,
                                   const char *rdma_folder, bg_ucx_devices *chosen,
                                   barge_error *err)
{
    BG_SCOPED(free_nics) nic_list nics = {0};
    BG_TRY(find_interfaces(listen, &nics, err));
    find_rdma_ports(rdma_folder, &nics);
    BG_TRY(mark_names(&nics, wanted, err));
    complete_names(&nics, bg_is_loopback(listen));
    BG_TRY(write_list(&nics, chosen, err));
    chosen->why_no_rdma = bg_is_loopback(listen) ? "" : why_no_rdma(&nics);
    return BARGE_OK;
}
