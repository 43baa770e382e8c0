/* What UCX can do on this machine. It opens no port. Any thread. */
#ifndef BG_NET_UCX_PROBE_H
#define BG_NET_UCX_PROBE_H

#include "base/status.h"

typedef struct bg_ucx_facts {
    char version[32];
    char transports[512]; /* each once, with commas: "self,tcp,sysv,cuda_copy" */
    bool has_cuda; /* its CUDA module loaded and found a GPU */
    bool has_cuda_ipc;
    bool has_rdma;
    bool has_peermem, has_dma_buf; /* an RDMA device can register GPU memory in that way */
} bg_ucx_facts;

/* Fills the caller's `facts`. It blocks. */
barge_status bg_ucx_probe(bg_ucx_facts *facts, barge_error *err);

/* Refuses a list, written as for UCX_TLS, that asks for a transport which this machine lacks. */
barge_status bg_ucx_check_transports(const char *transports, barge_error *err);

/* Loads the verbs providers that lie beside UCX, for good. Call it before UCX looks for devices. */
void bg_ucx_load_verbs_providers(void);

#endif
