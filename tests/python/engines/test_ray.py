"""barge.ray on a real Ray, in network and process namespaces of its own.

Ray listens on every interface and probes for cloud services, so it is given only loopback. The
process namespace ends all that it started.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

JOB = Path(__file__).with_name("ray_job.py")
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
RAY_ON_LOOPBACK = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
WITH_LOOPBACK = ["sh", "-c", 'ip link set lo up && "$@"', "sh"]


@pytest.mark.timeout(300)
def test_a_job_on_two_nodes():
    if not find_spec("ray"):
        pytest.skip("Ray is not installed")
    isolated = [*ISOLATED, *WITH_LOOPBACK]
    if (
        not shutil.which("unshare")
        or subprocess.run([*isolated, "true"], capture_output=True).returncode
    ):
        pytest.skip("namespaces cannot be made here")
    search = os.pathsep.join([os.environ["PYTHONPATH"], str(JOB.parent)])
    environment = {**os.environ, **RAY_ON_LOOPBACK, "PYTHONPATH": search}
    # Ray's sockets need a short path, and a killed job's daemons leave their folders in it too.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        job = subprocess.run(
            [*isolated, sys.executable, JOB, folder],
            env={**environment, "TMPDIR": folder, "HOME": folder},
            capture_output=True,
            text=True,
            timeout=280,
        )
        assert job.returncode == 0, job.stdout + job.stderr
        outcomes = json.loads(Path(folder, "outcomes.json").read_text())
    failures = [f"{name}: {outcome}" for name, outcome in outcomes.items() if outcome != "passed"]
    assert not failures, "\n".join(failures)
    assert len(outcomes) == 10
