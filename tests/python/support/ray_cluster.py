"""A real Ray of two nodes, which probes no outside address.

Each of Ray's probes is turned off by a setting. Ray also listens on every interface, so it runs in
a network namespace with only loopback, where the kernel counts any try to reach another address.
A process namespace ends all that it started.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# Any other host name may be looked up in the DNS.
_ISOLATED = [
    *("unshare", "--map-root-user", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"),
    *("sh", "-c", 'hostname localhost && ip link set lo up && "$@"', "sh"),
]
_NO_PROBES = {
    # Ray would learn its own address by connecting to a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray would still report that they are disabled. This is no URL, so it opens no connection.
    "RAY_USAGE_STATS_REPORT_URL": "nowhere",
}
# Without this file in its home, Ray asks three clouds' metadata services where it is running.
_CLUSTER_FILE = "ray_bootstrap_config.yaml"


def can_isolate():
    return bool(shutil.which("unshare")) and not (
        subprocess.run([*_ISOLATED, "true"], capture_output=True).returncode
    )


def _environment(home):
    # Ray behaves differently when it sees pytest's variables.
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("RAY_", "PYTEST_")) and not name.lower().endswith("_proxy")
    }
    # Ray loads the system's C++ library, which may be too old for conda's PyTorch.
    library = Path(sys.base_prefix, "lib/libstdc++.so.6")
    if library.exists():
        inherited["LD_PRELOAD"] = f"{os.environ.get('LD_PRELOAD', '')} {library}"
    search = os.pathsep.join([os.environ["PYTHONPATH"], str(Path(__file__).parents[1])])
    return {**inherited, **_NO_PROBES, "PYTHONPATH": search, "TMPDIR": home, "HOME": home}


def run_isolated(*arguments, **options):
    """Runs a Python program that may call `two_nodes`. The options are `subprocess.run`'s."""
    # Ray's sockets need a short path, and a killed job's daemons leave their folders in it too.
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        Path(home, _CLUSTER_FILE).write_text("provider: {type: local}\n")
        command = [*_ISOLATED, sys.executable, *arguments]
        return subprocess.run(command, env=_environment(home), **options)


def _outside_tries():
    """With only loopback, a connection or a datagram to any other address finds no route."""
    names, counts = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    tries = int(counts[names.index("OutNoRoutes")])
    if (ipv6 := Path("/proc/net/snmp6")).exists():
        tries += int(dict(map(str.split, ipv6.read_text().splitlines()))["Ip6OutNoRoutes"])
    return tries


@contextlib.contextmanager
def two_nodes(object_store_memory):
    """Each node has one CPU, and a resource that is named "near" or "far"."""
    up = subprocess.check_output(["ip", "-brief", "address", "show", "up"], text=True)
    assert [line.split()[0] for line in up.splitlines()] == ["lo"], "use run_isolated"
    assert _NO_PROBES.items() <= os.environ.items(), "use run_isolated"
    import ray
    from ray.cluster_utils import Cluster

    size = {"num_cpus": 1, "object_store_memory": object_store_memory}
    head = {**size, "resources": {"near": 4}, "include_dashboard": False}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    try:
        cluster.add_node(**size, resources={"far": 4})
        ray.init(cluster.address)
        yield cluster
    finally:
        ray.shutdown()
        cluster.shutdown()
    assert _outside_tries() == 0, "Ray has tried to reach an outside address"
