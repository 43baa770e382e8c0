/* Which NICs UCX is given, and what Barge makes of its choices. A folder stands in for /sys. */
#include "base/text.h"
#include "net/ucx/devices.h"
#include "net/ucx/ucx_info.h"
#include "tests/unit/net/node.h"

#include <netinet/in.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static bg_ucx_devices chosen;

static const char *inside(const char *device, const char *part)
{
    char path[128];
    snprintf(path, sizeof path, "%s/%s", device, part);
    return test_path(path);
}

static void add_port(const char *device, const char *state, const char *link, const char *target)
{
    static const char *const folders[] = {"", "device", "ports", "ports/1"};
    for (size_t i = 0; i < BG_COUNT_OF(folders); i++)
        assert_int_equal(mkdir(inside(device, folders[i]), 0700), 0);
    assert_int_equal(symlink(target, inside(device, link)), 0);
    FILE *file = fopen(inside(device, "ports/1/state"), "we");
    assert_non_null(file);
    fputs(state, file);
    fclose(file);
}

static void add_usual_ports(void)
{
    add_port("mlx5_0", "4: ACTIVE\n", "device/driver", "../mlx5_core");
    add_port("mlx5_1", "1: DOWN\n", "device/driver", "../mlx5_core");
    add_port("mlx5_10", "4: ACTIVE\n", "device/driver", "../mlx5_core");
    add_port("rdmap0s6", "4: ACTIVE\n", "device/driver", "../efa");
}

static barge_status choose(uint32_t listen, const char *wanted, barge_error *error)
{
    struct sockaddr_storage address = {.ss_family = AF_INET};
    ((struct sockaddr_in *)&address)->sin_addr.s_addr = htonl(listen);
    return bg_ucx_devices_choose(&address, wanted, test_path("."), &chosen, error);
}

static void assert_ports(const char *wanted, const char *ports)
{
    assert_ok(choose(INADDR_ANY, wanted, &err));
    const char *first = strstr(chosen.list, "mlx5");
    assert_string_equal(first ? first : "", ports);
    assert_true(chosen.num_interfaces > 0);
}

TEST(active_ports_are_the_default_and_names_narrow_them)
{
    add_usual_ports();
    assert_ports("", "mlx5_0:1,mlx5_10:1");
    assert_ports("all", "mlx5_0:1,mlx5_10:1");
    assert_ports("mlx5_1", "mlx5_1:1");
    assert_ports("mlx5_10:1,mlx5_10", "mlx5_10:1");
    assert_ports("^mlx5_0,absent", "mlx5_10:1");
    assert_ports("lo", "");
    assert_string_equal(chosen.list, "lo");
    assert_ok(choose(INADDR_LOOPBACK, "mlx5_0:1", &err));
    assert_string_equal(chosen.list, "lo");
}

static void assert_why_no_rdma(uint32_t listen, const char *wanted, const char *words)
{
    assert_ok(choose(listen, wanted, &err));
    assert_non_null(strstr(chosen.why_no_rdma, words));
    assert_int_equal(!chosen.why_no_rdma[0], !words[0]);
}

TEST(rdma_ports_that_go_unused_are_said)
{
    add_port("rdmap0s6", "4: ACTIVE\n", "device/driver", "../efa");
    assert_why_no_rdma(INADDR_ANY, "", "");
    add_port("mlx5_1", "1: DOWN\n", "device/driver", "../mlx5_core");
    assert_why_no_rdma(INADDR_ANY, "", "none was active");
    add_port("mlx5_0", "4: ACTIVE\n", "device/driver", "../mlx5_core");
    assert_why_no_rdma(INADDR_ANY, "", "");
    assert_why_no_rdma(INADDR_ANY, "lo", "leaves out");
    assert_why_no_rdma(INADDR_ANY, "mlx5_1", "leaves out");
    assert_why_no_rdma(INADDR_ANY, "^mlx5_0", "leaves out");
    assert_why_no_rdma(INADDR_LOOPBACK, "", "");
}

TEST(absent_devices_and_efa_are_refused)
{
    add_usual_ports();
    assert_fails(choose(INADDR_ANY, "mlx5_0:2", &err), BARGE_INVALID_INPUT, "mlx5_0:1, mlx5_1:1");
    assert_fails(choose(INADDR_ANY, "rdmap0s6", &err), BARGE_UNSUPPORTED, "EFA");
    assert_fails(choose(INADDR_LOOPBACK, "^lo", &err), BARGE_INVALID_INPUT, "leaves 0 devices");
}

TEST(virtual_functions_do_not_crowd_out_their_nic)
{
    bg_writer all = {0};
    for (int i = 0; i < 70; i++) {
        char name[16];
        snprintf(name, sizeof name, "mlx5_%d", i);
        add_port(name, "4: ACTIVE\n", i == 9 ? "device/driver" : "device/physfn", "../x");
        bg_put_format(&all, "%s,", name);
    }
    assert_ok(choose(INADDR_ANY, "", &err));
    assert_int_equal(chosen.num_rdma_ports, 16);
    assert_non_null(strstr(chosen.list, "mlx5_9:1"));
    assert_fails(choose(INADDR_ANY, (char *)all.data, &err), BARGE_INVALID_INPUT, "1 to 64");
    bg_writer_free(&all);
}

#define LANE(transport, uses) \
    "#                 lane[0]:  3:" transport ".0 md[2]  -> md[2]/ib/sysdev[255] seg 8256 " uses \
    "\n"

TEST(the_lane_that_carries_chunks_names_the_path)
{
    bg_ucx_lanes lanes =
        bg_ucx_lanes_parse(LANE("ud_mlx5/mlx5_0:1", "keepalive") LANE("tcp/eth0", "am am_bw#0"));
    assert_string_equal(lanes.host_transport, "tcp");
    assert_false(lanes.is_shared_memory || lanes.is_rdma);
    lanes = bg_ucx_lanes_parse(LANE("sysv/memory", "am") LANE("rc_verbs/rxe0:1", "am_bw#1"));
    assert_true(lanes.is_shared_memory && !lanes.is_rdma);
    lanes = bg_ucx_lanes_parse(LANE("ud_verbs/rxe0:1", "am"));
    assert_true(lanes.is_rdma && !lanes.is_shared_memory && !lanes.has_rdma_read);
    lanes = bg_ucx_lanes_parse(LANE("sysv/memory", "am") LANE("cuda_ipc/cuda", "rma_bw#1")
                                   LANE("rc_mlx5/mlx5_0:1", "rma_bw#0"));
    assert_string_equal(lanes.host_transport, "rc_mlx5");
    assert_true(lanes.has_rdma_read && lanes.has_cuda_ipc && !lanes.is_shared_memory);
}

TEST(rdma_domains_are_told_from_the_others)
{
    assert_int_equal(
        bg_ucx_rdma_domains_parse("#            md 2  :  component 3  cuda_cpy \n"
                                  "#      resource 0  :  md 1  dev 1  flags -- tcp/eth0\n"
                                  "#      resource 1  :  md 2  dev 2  flags -- cuda_copy/cuda\n"
                                  "#      resource 12 :  md 11 dev 3  flags -- rc_mlx5/mlx5_0:1\n"),
        1 << 11);
}

TEST(a_key_must_have_every_rdma_domain)
{
    static const uint8_t key[8] = {0x0d};
    bg_bytes packed = {key, sizeof key};
    assert_true(bg_ucx_key_covers(packed, 0x0c));
    assert_false(bg_ucx_key_covers(packed, 0x06));
    assert_false(bg_ucx_key_covers(packed, 0));
    assert_false(bg_ucx_key_covers((bg_bytes){0}, 0x0c));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        NET_TEST(active_ports_are_the_default_and_names_narrow_them),
        NET_TEST(rdma_ports_that_go_unused_are_said),
        NET_TEST(absent_devices_and_efa_are_refused),
        NET_TEST(virtual_functions_do_not_crowd_out_their_nic),
        NET_TEST(the_lane_that_carries_chunks_names_the_path),
        NET_TEST(rdma_domains_are_told_from_the_others),
        NET_TEST(a_key_must_have_every_rdma_domain),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
