/* doctor: checks this node, and says how to mend what it finds. */
#include "cli/cli.h"
#include "cli/output.h"

#include "base/memory.h"
#include "cli/trial.h"
#include "device/device.h"
#include "net/link/key.h"
#include "net/ucx/devices.h"
#include "net/ucx/probe.h"
#include "settings/load.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdarg.h>
#include <sys/resource.h>
#include <unistd.h>

/* A note is a fact that limits Barge but is no fault, such as having no GPU. */
typedef enum verdict { OK, NOTE, WARN, FAIL } verdict;

typedef struct examination {
    bool json;
    size_t num_findings, num_failures;
} examination;

/* Prints one finding. `fix` is "" if there is nothing to do. */
BG_PRINTF(5)
static void report(examination *exam, const char *check, verdict result, const char *fix,
                   const char *format, ...)
{
    static const char *const words[] = {"ok", "note", "warn", "fail"};
    char detail[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(detail, sizeof detail, format, args);
    va_end(args);
    if (exam->json) {
        fputs(exam->num_findings ? "," : "", stdout);
        cli_json_text('{', "check", check);
        cli_json_text(',', "result", words[result]);
        cli_json_text(',', "detail", detail);
        cli_json_text(',', "fix", fix);
        putchar('}');
    } else {
        printf("%-5s %-10s ", words[result], check);
        cli_print_line(stdout, detail);
        if (*fix)
            printf("%17sfix: %s\n", "", fix);
    }
    exam->num_findings++;
    exam->num_failures += result == FAIL;
}

/* Returns 1000 * major + 10 * minor, or 0 without a driver. The library stays loaded. */
static int cuda_driver_version(void)
{
    int version = 0;
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    int (*get_version)(int *) = driver ? dlsym(driver, "cuDriverGetVersion") : NULL;
    return get_version && get_version(&version) == 0 ? version : 0;
}

/* Like UCX, this asks only the first GPU. barge_gpu_count must have started the driver. */
static bool gpu_has_dma_buf(void)
{
    const int dma_buf_supported = 124; /* a CUdevice_attribute; this builds without cuda.h */
    int value = 0;
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    int (*get)(int *, int, int) = driver ? dlsym(driver, "cuDeviceGetAttribute") : NULL;
    return get && get(&value, dma_buf_supported, 0) == 0 && value;
}

static void check_gpus(examination *exam)
{
    int version = cuda_driver_version();
    if (version)
        report(exam, "driver", OK, "", "CUDA %d.%d", version / 1000, version % 1000 / 10);
    else
        report(exam, "driver", NOTE,
               "to use a GPU, install NVIDIA's driver; in a container, pass the GPU in",
               "libcuda.so.1 was not found");
    int count = barge_gpu_count();
    for (int id = 0; id < count || id == 0; id++) {
        bg_device *gpu;
        barge_error err;
        if (bg_device_open((barge_device){.type = BARGE_DEVICE_CUDA, .id = id}, &gpu, &err) ==
            BARGE_OK)
            report(exam, "gpu", OK, "", "cuda:%d is %s, %s", id, gpu->model,
                   bg_size_text(gpu->total_memory).text);
        else if (version)
            report(exam, "gpu", WARN,
                   "check nvidia-smi and CUDA_VISIBLE_DEVICES, and that Barge was built with nvcc",
                   "%s", err.message);
        else
            report(exam, "gpu", NOTE, "", "none, so tables stay in host memory");
    }
}

static void check_gpu_direct(examination *exam, const bg_ucx_facts *ucx)
{
    bool has_dma_buf = barge_gpu_count() > 0 && ucx->has_dma_buf && gpu_has_dma_buf();
    if (barge_gpu_count() == 0)
        report(exam, "gpudirect", NOTE, "", "not needed without a GPU");
    else if (!ucx->has_cuda || !ucx->has_cuda_ipc)
        report(exam, "gpudirect", WARN,
               "use a UCX built with CUDA, and let UCX_TLS allow cuda_copy and cuda_ipc",
               "UCX cannot use CUDA IPC, so GPU tables are staged through host memory");
    else if (ucx->has_peermem || has_dma_buf)
        report(exam, "gpudirect", OK, "",
               "RDMA reaches GPU memory by %s; CUDA IPC serves this host",
               has_dma_buf ? "dma-buf" : "nvidia-peermem");
    else if (ucx->has_rdma)
        report(exam, "gpudirect", WARN,
               "run `modprobe nvidia-peermem`, or use NVIDIA's open kernel modules for dma-buf",
               "RDMA cannot reach GPU memory, so tables for other hosts are staged");
    else
        report(exam, "gpudirect", NOTE, "",
               "no RDMA device, so tables for other hosts are staged; CUDA IPC serves this host");
}

/* Asks barged. If this program linked UCX, every command would start 100 ms later, and UCX would
 * take over SIGHUP. */
static barge_status probe_ucx(bg_ucx_facts *ucx, barge_error *err)
{
    BG_SCOPED(bg_free_at) char *self = realpath("/proc/self/exe", NULL);
    BG_SCOPED(bg_writer_free) bg_writer beside = {0};
    BG_SCOPED(bg_writer_free) bg_writer output = {0};
    bg_put_format(&beside, "%s/barged", self ? dirname(self) : "");
    char *program = access((char *)beside.data, X_OK) == 0 ? (char *)beside.data : "barged";
    int ending = cli_run_child((const char *[]){program, "--probe-ucx", NULL}, &output);
    const char *line = strstr((char *)output.data, BG_UCX_FACTS_MARK);
    int has[5] = {0};
    if (!line || sscanf(line, BG_UCX_FACTS_MARK "%31s %d %d %d %d %511s %d", ucx->version, &has[0],
                        &has[1], &has[2], &has[3], ucx->transports, &has[4]) < 6)
        return bg_fail(err, BARGE_SYSTEM_ERROR, "`%s --probe-ucx` found no transport: %s", program,
                       ending == -1 ? "the program cannot be run" : (char *)output.data);
    ucx->has_cuda = has[0];
    ucx->has_cuda_ipc = has[1];
    ucx->has_rdma = has[2];
    ucx->has_peermem = has[3];
    ucx->has_dma_buf = has[4];
    return BARGE_OK;
}

/* Returns whether there is an RDMA device. */
static bool check_ucx(examination *exam)
{
    bg_ucx_facts ucx;
    barge_error err;
    if (probe_ucx(&ucx, &err) != BARGE_OK) {
        report(exam, "ucx", FAIL, "unset UCX_TLS and UCX_NET_DEVICES, and see `ucx_info -d`", "%s",
               err.message);
        return false;
    }
    report(exam, "ucx", OK, "", "version %s, with %s", ucx.version, ucx.transports);
    if (!ucx.has_rdma && bg_count_rdma_ports(BG_RDMA_FOLDER))
        report(exam, "rdma", WARN,
               "use a UCX built with verbs; in a container, pass /dev/infiniband in",
               "this node has RDMA ports, but UCX can open none of them");
    check_gpu_direct(exam, &ucx);
    return ucx.has_rdma;
}

/* Where the daemon's limit cannot be read, this process's stands in for it. */
static void check_memlock(examination *exam, pid_t daemon, bool has_rdma)
{
    struct rlimit limit;
    bool is_daemons = daemon > 0 && prlimit(daemon, RLIMIT_MEMLOCK, NULL, &limit) == 0;
    if (!is_daemons)
        getrlimit(RLIMIT_MEMLOCK, &limit);
    const char *whose = is_daemons ? "the daemon" : "this shell";
    if (limit.rlim_cur == RLIM_INFINITY)
        report(exam, "memlock", OK, "", "unlimited for %s", whose);
    else if (has_rdma)
        report(exam, "memlock", WARN,
               "run `ulimit -l unlimited` before barged, or set LimitMEMLOCK=infinity in its unit",
               "%s for %s, and RDMA locks whole slabs", bg_size_text(limit.rlim_cur).text, whose);
    else
        report(exam, "memlock", OK, "", "%s for %s, which matters only with RDMA",
               bg_size_text(limit.rlim_cur).text, whose);
}

/* With `may_be_unseen`, a file that cannot be read is no fault: the daemon may run as another user,
 * or may make the default key when it starts. */
static void check_key(examination *exam, const char *path, bool may_be_unseen)
{
    bg_cluster_keys keys;
    barge_error err;
    if (may_be_unseen && access(path, R_OK) != 0)
        report(exam, "key", NOTE, "", "%s is absent or not this user's to read", path);
    else if (bg_cluster_keys_load(path, &keys, &err) != BARGE_OK)
        report(exam, "key", FAIL, "make one with `barge keygen FILE`, and give it to every node",
               "%s", err.message);
    else
        report(exam, "key", OK, "", "%s holds %s", path,
               keys.count == 1 ? "one key" : "two keys, for a rotation");
    explicit_bzero(&keys, sizeof keys);
}

static void check_peer(examination *exam, const barge_report *peers, size_t row,
                       const cli_trial *trial)
{
    bg_short_text name = bg_quote(bg_report_text_at(peers, row, "name"));
    const char *address = bg_report_text_at(peers, row, "address");
    const char *fallback = bg_report_text_at(peers, row, "fallback");
    bool is_full = trial->error.status == BARGE_NO_SPACE;
    if (!bg_report_integer_at(peers, row, "up"))
        report(exam, "peer", FAIL,
               "start barged there with the same key, and open its listen port and ucx_ports",
               "%s at %s is down: %s", name.text, address,
               bg_report_text_at(peers, row, "problem"));
    else if (trial->error.status != BARGE_OK)
        report(exam, "peer", is_full ? WARN : FAIL,
               is_full ? "take or drop some tables"
                       : "read both daemons' logs, and check ucx_ports",
               "%s at %s is up, but a table of %s did not reach it: %s", name.text, address,
               bg_size_text(CLI_TRIAL_SIZE).text, trial->error.message);
    else if (*fallback)
        report(exam, "peer", WARN, "see \"Slower paths\" in docs/operating.md",
               "%s at %s is up, but its tables take a slower path: %s", name.text, address,
               fallback);
    else
        report(exam, "peer", OK, "", "%s at %s, version %s, path %s", name.text, address,
               bg_report_text_at(peers, row, "version"),
               *trial->path ? trial->path : bg_report_text_at(peers, row, "path"));
}

static const cli_trial *trial_of(const char *name, const barge_report *tried,
                                 const cli_trial *trials)
{
    static const cli_trial none;
    for (size_t row = 0; trials && row < barge_report_num_rows(tried); row++)
        if (strcmp(bg_report_text_at(tried, row, "name"), name) == 0)
            return &trials[row];
    return &none;
}

/* The peers are listed again after the trials, which may have brought a fallback to light. */
static void check_peers(examination *exam, barge_client *client, bool may_send, double timeout)
{
    BG_SCOPED(cli_report_free_at) barge_report *before = NULL;
    BG_SCOPED(cli_report_free_at) barge_report *peers = NULL;
    BG_SCOPED(bg_free_at) cli_trial *trials = NULL;
    barge_error err;
    if (may_send && barge_peers(client, &before, NULL) == BARGE_OK)
        trials = cli_try_peers(client, before, timeout);
    if (barge_peers(client, &peers, &err) != BARGE_OK)
        report(exam, "peer", FAIL, "read the daemon's log", "%s", err.message);
    else if (barge_report_num_rows(peers) == 0)
        report(exam, "peer", NOTE, "to reach other nodes, set peer or peer_dir", "none");
    for (size_t row = 0; peers && row < barge_report_num_rows(peers); row++)
        check_peer(exam, peers, row,
                   trial_of(bg_report_text_at(peers, row, "name"), before, trials));
}

static bool is_serving(const barge_report *stats)
{
    return strcmp(bg_report_text_at(stats, 0, "state"), "serving") == 0;
}

/* The caller closes what it returns, and frees `*stats`, which stays NULL if no daemon answers. */
static barge_client *check_daemon(examination *exam, const cli_call *call, barge_report **stats)
{
    barge_client *client = NULL;
    barge_error err;
    if (cli_connect(call, &client, &err) != BARGE_OK ||
        barge_stats(client, stats, &err) != BARGE_OK) {
        report(exam, "daemon", FAIL,
               "start barged, or name its socket with --socket or BARGE_SOCKET", "%s", err.message);
    } else {
        const char *state = bg_report_text_at(*stats, 0, "state");
        report(exam, "daemon", is_serving(*stats) ? OK : WARN,
               is_serving(*stats) ? "" : "run `barge drain --resume`", "%s is %s on %s, version %s",
               bg_quote(bg_report_text_at(*stats, 0, "name")).text, state,
               barge_client_socket(client), bg_report_text_at(*stats, 0, "version"));
    }
    return client;
}

static bool is_nearly_full(const barge_report *stats, const char *used, const char *cap)
{
    return bg_report_integer_at(stats, 0, used) >= bg_report_integer_at(stats, 0, cap) / 10 * 9;
}

static void check_space(examination *exam, const barge_report *stats)
{
    const char *fix = "see \"When memory is full\" in docs/operating.md";
    const char *limit = bg_report_text_at(stats, 0, "no_space_limit");
    bool is_full = is_nearly_full(stats, "host_bytes_used", "host_bytes_cap") &&
                   is_nearly_full(stats, "spilled_bytes", "spill_bytes_cap");
    if (*limit)
        report(exam, "space", WARN, fix,
               "%" PRId64 " refused so far, the last for the limit %s: %s",
               bg_report_integer_at(stats, 0, "no_space_total"), limit,
               bg_report_text_at(stats, 0, "no_space_message"));
    else
        report(exam, "space", is_full ? WARN : OK, is_full ? fix : "",
               "%s of %s of host_memory are in use%s",
               bg_size_text(bg_report_integer_at(stats, 0, "host_bytes_used")).text,
               bg_size_text(bg_report_integer_at(stats, 0, "host_bytes_cap")).text,
               is_full ? ", and little or nothing more can spill" : "");
}

/* Returns whether it filled `settings`, which the caller then frees. */
static bool check_settings(examination *exam, const char *path, bg_settings *settings)
{
    barge_error err;
    char *arguments[] = {"barged", "--config", (char *)path};
    if (bg_settings_load(path ? 3 : 1, arguments, settings, &err) != BARGE_OK) {
        report(exam, "settings", FAIL, "`barged --help` lists the settings", "%s", err.message);
        return false;
    }
    if (*settings->config_file)
        report(exam, "settings", OK, "", "%s", settings->config_file);
    return true;
}

static barge_status run_doctor(barge_client *client __attribute__((unused)), const cli_call *call,
                               barge_error *err)
{
    examination exam = {.json = call->json};
    fputs(call->json ? "[" : "", stdout);
    check_gpus(&exam);
    bool has_rdma = check_ucx(&exam);

    BG_SCOPED(bg_settings_free) bg_settings settings = {0};
    bool has_settings = check_settings(&exam, call->config, &settings);
    bool has_file = has_settings && *settings.config_file;
    cli_call connection = *call;
    if (has_file && !call->socket)
        connection.socket = settings.socket;
    BG_SCOPED(cli_report_free_at) barge_report *stats = NULL;
    barge_client *daemon = check_daemon(&exam, &connection, &stats);
    if (stats)
        check_space(&exam, stats);
    check_memlock(&exam, stats ? (pid_t)bg_report_integer_at(stats, 0, "pid") : 0, has_rdma);
    if (stats && !has_file)
        check_key(&exam, bg_report_text_at(stats, 0, "key_file"), true);
    else if (has_settings)
        check_key(&exam, settings.key_file, settings.key_file_is_default);
    if (stats)
        check_peers(&exam, daemon, is_serving(stats), call->timeout);
    fputs(call->json ? "]\n" : "", stdout);

    barge_close(daemon);
    if (exam.num_failures > 0)
        return bg_fail(err, BARGE_SYSTEM_ERROR, "%zu of %zu checks failed", exam.num_failures,
                       exam.num_findings);
    return BARGE_OK;
}

const cli_command cli_doctor = {.name = "doctor",
                                .options = "config json timeout",
                                .summary = "Check this node, and say how to mend what is wrong.",
                                .run = run_doctor,
                                .timeout = CLI_SHORT_TIMEOUT,
                                .runs_alone = true};
