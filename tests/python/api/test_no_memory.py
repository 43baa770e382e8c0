"""Under a limit on its address space, a program gets errors and is never aborted."""

import pytest

from support import run_python

# Each limit gets a forked child, which ends with 0 after success and with 3 after an error.
SWEEP = """
    import os, resource, sys, barge, numpy as np

    keys = {"k": np.arange(1000)}
    wide = {f"c{i}": np.arange(2) for i in range(3000)}
    packed = barge.pack(wide)
    client = barge.connect(sys.argv[1])
    client.send(packed, sys.argv[2]).wait()

    def shuffle():
        job = client.shuffle(str(os.getpid()), keys, "k", partitions=1 << 18, maps=1, ttl=10)
        with job.writer(0) as writer:
            writer.put(keys)

    calls = {
        "partition": lambda: barge.partition(keys, ["k"], 1 << 16),
        "pack": lambda: barge.pack(wide),
        "export": lambda: [column.__dlpack__() for column in [packed[0]] * 20_000],
        "get": lambda: (client.get(sys.argv[2]), client.describe(sys.argv[2])),
        "shuffle": shuffle,
    }

    def allow(more):
        limit = int(open("/proc/self/statm").read().split()[0]) * 4096
        for kibibytes in 0, more:
            resource.setrlimit(resource.RLIMIT_AS, (limit + (kibibytes << 10), -1))
            try:
                while not kibibytes:  # what the heap has free would not count
                    ballast.append(bytes(16_000))
            except MemoryError:
                pass

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for kibibytes in [*(128 << n for n in range(9)), 1 << 22]:
        if os.fork():
            print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
            continue
        ballast = []
        allow(kibibytes)
        try:
            calls[sys.argv[3]]()
        except (barge.NoSpace, MemoryError):
            os._exit(3)
        os._exit(0)
"""


@pytest.mark.parametrize("call", ["partition", "pack", "export", "get", "shuffle"])
def test_a_call_fails_or_succeeds_under_every_limit(site, call):
    daemon = site.one(host_memory="256M")
    endings = run_python(SWEEP, daemon.socket, "wide", call).split()
    assert (set(endings), endings[-1]) == ({"0", "3"}, "0")
