#!/usr/bin/env bash
# Usage: demo.sh [DEVICE]
# Starts two daemons on loopback, and ships the example table from one to the other. barged, barge,
# producer and consumer must be on PATH.
set -euo pipefail

device=("$@")
folder=$(mktemp -d /tmp/barge-demo-XXXXXX)
daemons=()

finish() {
    local status=$?
    if ((${#daemons[@]})); then
        kill "${daemons[@]}" 2>/dev/null || true
        wait
    fi
    ((status == 0)) || tail -n 20 "$folder"/*.log >&2
    rm -rf "$folder"
}
trap finish EXIT

# The user's own settings have no bearing on these daemons.
driver=${BARGE_CUDA_DRIVER:-}
unset "${!BARGE_@}"
export BARGE_CUDA_DRIVER=$driver
if [[ ${1:-} == test:* ]]; then
    export BARGE_TEST_DEVICE=yes
fi

# Usage: start NAME [SETTING]...
start() {
    barged --name "$1" --socket "$folder/$1.sock" --listen 127.0.0.1:0 --key-file "$folder/key" \
        --host-memory 1G --spill-dir none "${@:2}" 2>"$folder/$1.log" &
    daemons+=($!)
    for _ in {1..1200}; do
        barge status --socket "$folder/$1.sock" &>/dev/null && return
        kill -0 $! 2>/dev/null || break
        sleep 0.05
    done
    echo "daemon $1 did not start" >&2
    return 1
}

barge keygen "$folder/key"
start b
address=$(barge status --json --socket "$folder/b.sock" | sed 's/.*"listen":"\([^"]*\)".*/\1/')
start a --peer "b=$address"
echo "daemons a and b are running"

for round in "First table, into fresh memory" "Second table, into the same memory"; do
    printf '\n%s:\n' "$round"
    BARGE_SOCKET=$folder/a.sock producer b "${device[@]}"
    BARGE_SOCKET=$folder/b.sock consumer
done
