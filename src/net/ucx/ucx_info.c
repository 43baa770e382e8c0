#include "net/ucx/ucx_info.h"

#include "base/memory.h"

#include <stdio.h>

#define LINE_SIZE 256

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool is_rdma(const char *transport)
{
    return starts_with(transport, "rc_") || starts_with(transport, "dc_") ||
           starts_with(transport, "ud_");
}

static bool is_shared_memory(const char *transport)
{
    return !strcmp(transport, "sysv") || !strcmp(transport, "posix") || !strcmp(transport, "xpmem");
}

static bool is_for_gpus(const char *transport)
{
    return starts_with(transport, "cuda_") || starts_with(transport, "gdr_");
}

/* Copies the next line with a space at its end, so that each of its words is followed by one. */
static bool next_line(const char **text, char line[LINE_SIZE])
{
    size_t length = strcspn(*text, "\n");
    snprintf(line, LINE_SIZE, "%.*s ", (int)length, *text);
    bool has_line = **text;
    *text += length + ((*text)[length] == '\n');
    return has_line;
}

/* A chunk takes a lane that can read the peer's memory if there is one, and else the lane of active
 * messages. The others only connect the endpoint, or keep it alive. */
bg_ucx_lanes bg_ucx_lanes_parse(const char *text)
{
    bg_ucx_lanes lanes = {.host_transport = "ucx"};
    bool can_read = false;
    for (char line[LINE_SIZE], name[sizeof lanes.host_transport]; next_line(&text, line);) {
        if (sscanf(line, "# lane[%*d]: %*d:%19[^/]", name) != 1)
            continue;
        bool reads = strstr(line, " rma_bw#") != NULL;
        lanes.has_cuda_ipc |= reads && !strcmp(name, "cuda_ipc");
        lanes.has_rdma_read |= reads && is_rdma(name);
        if (!is_for_gpus(name) && !can_read && (reads || strstr(line, " am "))) {
            snprintf(lanes.host_transport, sizeof lanes.host_transport, "%s", name);
            can_read = reads;
        }
    }
    lanes.is_rdma = is_rdma(lanes.host_transport);
    lanes.is_shared_memory = is_shared_memory(lanes.host_transport);
    return lanes;
}

uint64_t bg_ucx_rdma_domains_parse(const char *text)
{
    uint64_t domains = 0;
    for (char line[LINE_SIZE], name[20]; next_line(&text, line);) {
        unsigned domain;
        if (sscanf(line, "# resource %*d : md %2u dev %*d flags %*s %19[^/]", &domain, name) == 2 &&
            is_rdma(name) && domain < 64)
            domains |= UINT64_C(1) << domain;
    }
    return domains;
}

/* Describes whichever is not NULL. The caller frees the text. */
static char *describe(ucp_context_h context, ucp_ep_h endpoint)
{
    char *text;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    if (!stream)
        return bg_duplicate_text("");
    if (context)
        ucp_context_print_info(context, stream);
    else
        ucp_ep_print_info(endpoint, stream);
    fclose(stream);
    return text;
}

bg_ucx_lanes bg_ucx_lanes_of(ucp_ep_h endpoint)
{
    BG_SCOPED(bg_free_at) char *text = describe(NULL, endpoint);
    return bg_ucx_lanes_parse(text);
}

uint64_t bg_ucx_rdma_domains_of(ucp_context_h context)
{
    BG_SCOPED(bg_free_at) char *text = describe(context, NULL);
    return bg_ucx_rdma_domains_parse(text);
}

/* The domains are a key's first word in UCX's wire format, which its versions share. */
bool bg_ucx_key_covers(bg_bytes packed, uint64_t domains)
{
    bg_reader reader = bg_read(packed);
    return domains && (bg_get_u64(&reader) & domains) == domains;
}
