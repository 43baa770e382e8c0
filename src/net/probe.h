/* What UCX can do on this machine, for `barge doctor`. It opens no port. Any thread. */
#ifndef BG_NET_PROBE_H
#define BG_NET_PROBE_H

#include "base/status.h"

typedef struct bg_ucx_facts {
    char version[32];
    char transports[512]; /* each once, with commas: "self,tcp,sysv,cuda_copy" */
    bool has_cuda; /* its CUDA module loaded and found a GPU */
    bool has_cuda_ipc;
    bool has_rdma;
    bool has_gpu_direct_rdma; /* an RDMA device can register GPU memory */
} bg_ucx_facts;

barge_status bg_ucx_probe(bg_ucx_facts *facts, barge_error *err);

#endif
