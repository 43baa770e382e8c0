"""The files in conf/."""

import json
import os
import re
import shutil
import sys

import pytest
import yaml

from support.programs import ROOT, run

CONF = ROOT / "conf"

# Runs the command once for each of two nodes, both on this machine. As with --kill-on-bad-exit, the
# failure of one kills all that is left of both.
SRUN = """#!/bin/bash
while [[ $1 == --* ]]; do shift; done
set -m
SLURMD_NODENAME=n1 "$@" & first=$!
SLURMD_NODENAME=n2 "$@" & second=$!
wait $first && wait $second && exit
kill -KILL -- -$first -$second 2>/dev/null
exit 1
"""


def test_the_settings_file_loads_with_and_without_its_commented_lines(tmp_path):
    assert "socket_mode = 0660" in run("barged", "--config", CONF / "barged.conf", "--check").stdout
    everything = tmp_path / "barged.conf"
    everything.write_text(re.sub(r"^#(?=\w)", "", (CONF / "barged.conf").read_text(), flags=re.M))
    result = run("barged", "--config", everything, "--check")
    assert "ucx_ports = 7500-7599" in result.stdout
    assert result.stderr == ""


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_the_unit_passes_systemd_analyze(tmp_path):
    unit = tmp_path / "barged.service"
    text = (CONF / "barged.service").read_text()
    unit.write_text(text.replace("/usr/local/bin/barged", shutil.which("barged")))
    assert "barged" not in run("systemd-analyze", "verify", "--man=no", unit).stderr


def pod_of(file: str) -> dict:
    return yaml.safe_load((CONF / file).read_text())["spec"]["template"]["spec"]


@pytest.mark.parametrize("patch", ["daemonset.yaml", "daemonset-rdma.yaml"])
def test_the_daemonsets_variables_are_valid_settings(patch):
    pod, (patched,) = pod_of("daemonset.yaml"), pod_of(patch)["containers"]
    assert patched["name"] == pod["containers"][0]["name"]
    variables = {
        entry["name"]: entry.get("value", "node").replace("$(NODE_IP)", "127.0.0.1")
        for entry in pod["containers"][0]["env"] + patched["env"]
        if entry["name"].startswith("BARGE_")
    }
    settings = run("barged", "--check", **variables).stdout.splitlines()
    for name, value in variables.items():
        assert f"{name.removeprefix('BARGE_').lower()} = {value}" in settings
    mounts = [m for c in pod["initContainers"] + pod["containers"] for m in c["volumeMounts"]]
    assert {mount["name"] for mount in mounts} == {volume["name"] for volume in pod["volumes"]}


def test_no_shipped_file_cuts_a_stop_short():
    assert "\nTimeoutStopSec=infinity\n" in (CONF / "barged.service").read_text()
    assert pod_of("daemonset.yaml")["terminationGracePeriodSeconds"] >= 24 * 3600


def run_job(folder, *command, **options):
    srun = folder / "srun"
    srun.write_text(SRUN)
    srun.chmod(0o755)
    return run(
        *("bash", CONF / "barge.sbatch", *command),
        cwd=folder,
        PATH=f"{folder}:{os.environ['PATH']}",
        SLURM_JOB_ID=1,
        SLURM_JOB_NUM_NODES=2,
        BARGE_LISTEN="127.0.0.1:0",
        **options,
    )


def test_a_slurm_job_that_fails_on_one_node_saves_the_tables_of_all(tmp_path, site):
    code = """
import os, signal, barge
client = barge.connect()
if os.environ["SLURMD_NODENAME"] == "n1":
    client.get("kept", source="n2")
    raise SystemExit(3)
client.send({"w": ["hello"]}, "kept").wait()
signal.pause()
"""
    run_job(tmp_path, sys.executable, "-c", code, status=1, BARGE_SPILL_DIR=tmp_path / "spill")
    again = site.one(name="n2", spill_dir=tmp_path / "spill")
    assert again.connect().get("kept", 0)["w"][0] == "hello"


def test_the_slurm_script_runs_a_command_beside_connected_daemons(tmp_path):
    result = run_job(tmp_path, "barge", "status", "--json")
    nodes = [json.loads(line) for line in result.stdout.splitlines()]
    assert sorted((node["name"], node["peers_up"]) for node in nodes) == [("n1", 1), ("n2", 1)]
    assert not any(os.path.exists(node["socket"]) for node in nodes)
    assert list(tmp_path.iterdir()) == [tmp_path / "srun"]
