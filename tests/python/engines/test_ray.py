"""barge.ray on a real Ray."""

import json
import tomllib
from importlib.util import find_spec
from pathlib import Path

import pytest

import barge
from support import ray_cluster

JOB = Path(__file__).with_name("ray_job.py")

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="Ray is not installed")


@pytest.mark.timeout(400)
def test_a_job_on_two_nodes(tmp_path):
    if not ray_cluster.can_isolate():
        pytest.skip("namespaces cannot be made here")
    ray_cluster.run_isolated(JOB, tmp_path / "outcomes.json", check=True, timeout=380)
    outcomes = json.loads((tmp_path / "outcomes.json").read_text())
    failures = [f"{name}: {outcome}" for name, outcome in outcomes.items() if outcome != "passed"]
    assert not failures, "\n".join(failures)
    assert len(outcomes) == 29 + bool(find_spec("torch"))


@pytest.mark.parametrize("version", ["2.6.1", "2.60.0", "2.610.0", "3.0.0.dev0"])
def test_an_untested_ray_is_refused(monkeypatch, version):
    monkeypatch.setattr("ray.__version__", version)
    for call in barge.ray.register_transport, lambda: barge.ray.shuffle(None, 1):
        with pytest.raises(barge.Unsupported, match=f"this is {version}; run .* pip install"):
            call()


def test_the_extra_takes_only_the_tested_ray():
    major, minor = map(int, barge.ray._TESTED_RAY.split("."))
    project = tomllib.loads((JOB.parents[3] / "pyproject.toml").read_text())["project"]
    bounds = f">={major}.{minor},<{major}.{minor + 1}"
    assert project["optional-dependencies"]["ray"] == [f"ray[data]{bounds}"]
