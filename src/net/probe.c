#include "net/probe.h"

#include <stdio.h>
#include <string.h>
#include <ucp/api/ucp.h>
#include <uct/api/uct.h>

static void add_transport(bg_ucx_facts *facts, const char *name)
{
    char list[sizeof facts->transports + 2], item[UCT_TL_NAME_MAX + 3];
    snprintf(list, sizeof list, ",%s,", facts->transports);
    snprintf(item, sizeof item, ",%.*s,", UCT_TL_NAME_MAX, name);
    size_t used = strlen(facts->transports);
    if (!strstr(list, item))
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
        bool is_rdma = resources[i].dev_type == UCT_DEVICE_TYPE_NET && strcmp(name, "tcp") != 0;
        add_transport(facts, name);
        facts->has_cuda |= strcmp(name, "cuda_copy") == 0;
        facts->has_cuda_ipc |= strcmp(name, "cuda_ipc") == 0;
        facts->has_rdma |= is_rdma;
        facts->has_gpu_direct_rdma |=
            is_rdma && (abilities.cap.reg_mem_types & UCS_BIT(UCS_MEMORY_TYPE_CUDA));
    }
    uct_release_tl_resource_list(resources);
}

static void survey_component(bg_ucx_facts *facts, uct_component_h component)
{
    uct_md_resource_desc_t names[64];
    uct_component_attr_t about = {.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT};
    if (uct_component_query(component, &about) != UCS_OK || about.md_resource_count == 0 ||
        about.md_resource_count > sizeof names / sizeof *names)
        return;
    about.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES;
    about.md_resources = names;
    uct_md_config_t *config;
    if (uct_component_query(component, &about) != UCS_OK ||
        uct_md_config_read(component, NULL, NULL, &config) != UCS_OK)
        return;
    for (unsigned i = 0; i < about.md_resource_count; i++) {
        uct_md_h domain;
        if (uct_md_open(component, names[i].md_name, config, &domain) != UCS_OK)
            continue;
        survey_domain(facts, domain);
        uct_md_close(domain);
    }
    uct_config_release(config);
}

barge_status bg_ucx_probe(bg_ucx_facts *facts, barge_error *err)
{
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
