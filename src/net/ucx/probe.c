#include "net/ucx/probe.h"

#include "base/checked.h"
#include "base/memory.h"
#include "base/text.h"
#include "net/ucx/devices.h"

#include <dlfcn.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <ucp/api/ucp.h>
#include <uct/api/uct.h>
#include <unistd.h>

/* UCX's names for families of transports, with a start of a name that shows each to be there. */
static const char *const aliases[][2] = {
    {"all", ""},       {"mm", "sysv"},   {"sm", "sysv"},      {"shm", "sysv"},
    {"ib", "ud_"},     {"ud", "ud_"},    {"ud_v", "ud_v"},    {"ud_x", "ud_mlx5"},
    {"rc", "rc_"},     {"rc_v", "rc_v"}, {"rc_x", "rc_mlx5"}, {"dc", "dc_"},
    {"dc_x", "dc_"},   {"gga", "gga_"},  {"ugni", "ugni_"},   {"cuda", "cuda_"},
    {"rocm", "rocm_"}, {"ze", "ze_"},    {"gaudi", "gaudi_"},
};

static bool has_transport(const bg_ucx_facts *facts, const char *name)
{
    char list[sizeof facts->transports + 2], item[64];
    snprintf(list, sizeof list, ",%s,", facts->transports);
    snprintf(item, sizeof item, ",%.60s,", name);
    for (size_t i = 0; i < BG_COUNT_OF(aliases); i++)
        if (strcmp(name, aliases[i][0]) == 0)
            snprintf(item, sizeof item, ",%s", aliases[i][1]);
    return strstr(list, item) != NULL;
}

static void add_transport(bg_ucx_facts *facts, const char *name)
{
    size_t used = strlen(facts->transports);
    if (!has_transport(facts, name))
        snprintf(facts->transports + used, sizeof facts->transports - used, "%s%.*s",
                 used ? "," : "", UCT_TL_NAME_MAX, name);
}

static void survey_domain(bg_ucx_facts *facts, uct_md_h domain)
{
    uct_md_attr_t abilities;
    uct_tl_resource_desc_t *resources;
    unsigned count;
    if (uct_md_query(domain, &abilities) != UCS_OK ||
        uct_md_query_tl_resources(domain, &resources, &count) != UCS_OK)
        return;
    for (unsigned i = 0; i < count; i++) {
        const char *name = resources[i].tl_name;
        add_transport(facts, name);
        facts->has_cuda |= strcmp(name, "cuda_copy") == 0;
        facts->has_cuda_ipc |= strcmp(name, "cuda_ipc") == 0;
        if (strncmp(name, "rc_", 3) != 0)
            continue;
        facts->has_rdma = true;
        facts->has_peermem |= (abilities.cap.reg_mem_types & UCS_BIT(UCS_MEMORY_TYPE_CUDA)) != 0;
        facts->has_dma_buf |= (abilities.cap.flags & UCT_MD_FLAG_REG_DMABUF) != 0;
    }
    uct_release_tl_resource_list(resources);
}

static void survey_component(bg_ucx_facts *facts, uct_component_h component)
{
    uct_component_attr_t about = {.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT};
    if (uct_component_query(component, &about) != UCS_OK || about.md_resource_count == 0)
        return;
    uct_md_config_t *config;
    if (uct_md_config_read(component, NULL, NULL, &config) != UCS_OK)
        return;
    uct_md_resource_desc_t *names = bg_alloc(about.md_resource_count, sizeof *names);
    about.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES;
    about.md_resources = names;
    bool is_listed = uct_component_query(component, &about) == UCS_OK;
    for (unsigned i = 0; is_listed && i < about.md_resource_count; i++) {
        uct_md_h domain;
        if (uct_md_open(component, names[i].md_name, config, &domain) != UCS_OK)
            continue;
        survey_domain(facts, domain);
        uct_md_close(domain);
    }
    free(names);
    uct_config_release(config);
}

barge_status bg_ucx_probe(bg_ucx_facts *facts, barge_error *err)
{
    bg_ucx_load_verbs_providers();
    uct_component_h *components;
    unsigned count;
    ucs_status_t status = uct_query_components(&components, &count);
    if (status != UCS_OK)
        return bg_fail(err, BARGE_SYSTEM_ERROR, "UCX cannot list its components: %s",
                       ucs_status_string(status));
    *facts = (bg_ucx_facts){0};
    snprintf(facts->version, sizeof facts->version, "%s", ucp_get_version_string());
    for (unsigned i = 0; i < count; i++)
        survey_component(facts, components[i]);
    uct_release_component_list(components);
    return BARGE_OK;
}

barge_status bg_ucx_check_transports(const char *transports, barge_error *err)
{
    if (!transports[0] || transports[0] == '^')
        return BARGE_OK;
    bg_ucx_facts facts;
    BG_TRY(bg_ucx_probe(&facts, err));
    BG_SCOPED(bg_free_at) char *names = bg_duplicate_text(transports);
    for (char *name, *rest = names; (name = strtok_r(rest, ",", &rest));) {
        /* UCX takes a backslash before a name, and ":aux" after it. */
        name[strcspn(name, ":")] = 0;
        if (!has_transport(&facts, name + (name[0] == '\\')))
            return bg_fail(err, BARGE_INVALID_INPUT,
                           "ucx_transports = %s names %s, but this node has only %s",
                           bg_quote(transports).text, bg_quote(name).text, facts.transports);
    }
    return BARGE_OK;
}

/* libibverbs looks for its providers at the path where it was built or first unpacked, which an
 * installed copy lacks. One that is already loaded has registered itself, and is not looked for. */
void bg_ucx_load_verbs_providers(void)
{
    Dl_info ucx;
    if (access(BG_RDMA_FOLDER, F_OK) != 0 || !dladdr(ucp_get_version_string(), &ucx) ||
        !strrchr(ucx.dli_fname, '/'))
        return;
    char pattern[PATH_MAX];
    snprintf(pattern, sizeof pattern, "%.*s/libibverbs/*-rdmav*.so",
             (int)(strrchr(ucx.dli_fname, '/') - ucx.dli_fname), ucx.dli_fname);
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        dlopen(found.gl_pathv[i], RTLD_NOW);
    globfree(&found);
}
