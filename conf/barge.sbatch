#!/usr/bin/env bash
# Runs a command once on each node of a Slurm job, beside a daemon that knows all the others.
#
#   sbatch --nodes 4 barge.sbatch python train.py
#
# Submit it from a folder that all nodes share. Each daemon has its node's Slurm name, and the
# command finds it through $BARGE_SOCKET. BARGE_* variables give further settings.
#
#SBATCH --job-name=barge
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
set -euo pipefail

await_every_node() {
    while [[ -d $JOB_FOLDER/$1 ]] && (($(find "$JOB_FOLDER/$1" -type f | wc -l) < SLURM_JOB_NUM_NODES)); do
        sleep 0.2
    done
}

stop_daemon() {
    kill "$daemon" 2>/dev/null || true
    while kill -0 "$daemon" 2>/dev/null; do sleep 0.1; done
    touch "$JOB_FOLDER/stopped/$SLURMD_NODENAME" 2>/dev/null || true
}

stop_daemon_if_a_node_fails() {
    until [[ -e $JOB_FOLDER/failed ]]; do sleep 0.2; done
    stop_daemon
}

# When one node fails, srun kills the rest. So that node first lets every daemon stop.
leave_node() {
    local status=$?
    kill "$watcher" 2>/dev/null || true
    ((status == 0)) || touch "$JOB_FOLDER/failed" 2>/dev/null || true
    stop_daemon
    rm -rf "$scratch"
    await_every_node stopped
}

run_on_node() {
    set -euo pipefail
    scratch=$(mktemp -d /tmp/barge-job-XXXXXX)
    export BARGE_SOCKET=$scratch/barged.sock
    ulimit -l "$(ulimit -H -l)"
    # Port 0 takes a free port, so jobs can share a node. Slurm kills a cancelled job after KillWait,
    # 30 s by default, so the drain must leave most of that for saving tables.
    barged --name "$SLURMD_NODENAME" --listen "${BARGE_LISTEN:-$SLURMD_NODENAME:0}" \
        --key-file "$JOB_FOLDER/key" --peer-dir "$JOB_FOLDER/peers" \
        --spill-dir "${BARGE_SPILL_DIR:-$scratch/spill}" \
        --drain-timeout "${BARGE_DRAIN_TIMEOUT:-2s}" &
    daemon=$!
    stop_daemon_if_a_node_fails &
    watcher=$!
    trap leave_node EXIT

    local deadline=$((SECONDS + 120))
    until barge status --json 2>/dev/null | grep -q "\"peers_up\":$((SLURM_JOB_NUM_NODES - 1))[,}]"; do
        if ! kill -0 "$daemon" 2>/dev/null || ((SECONDS > deadline)); then
            echo "$SLURMD_NODENAME: the daemons did not all come up" >&2
            exit 1
        fi
        sleep 0.2
    done

    "$@"

    # Other nodes may still need this daemon's tables.
    touch "$JOB_FOLDER/done/$SLURMD_NODENAME"
    await_every_node done
}

if (($# == 0)); then
    echo "Usage: sbatch barge.sbatch COMMAND [ARGUMENT]..." >&2
    exit 2
fi

JOB_FOLDER=$(mktemp -d "$PWD/.barge-$SLURM_JOB_ID-XXXXXX")
trap 'rm -rf "$JOB_FOLDER"' EXIT
mkdir "$JOB_FOLDER/peers" "$JOB_FOLDER/done" "$JOB_FOLDER/stopped"
barge keygen "$JOB_FOLDER/key"

export JOB_FOLDER
srun --ntasks-per-node=1 --kill-on-bad-exit bash -c "$(declare -f); run_on_node \"\$@\"" \
    barge "$@"
