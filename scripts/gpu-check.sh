#!/usr/bin/env bash
# The stages of `make gpu-check`. Each runs even if another has failed, and all share one budget.
# shellcheck disable=SC2317 # `stage` calls the functions by name
set -uo pipefail

# The most telling come first, since the last are the ones that run out of time.
all_stages="daemons kernels python demo bench memcheck synccheck racecheck"
budget=${GPU_CHECK_SECONDS:-530}
read -ra make <<<"${MAKE:?}"
summary=() status=0

# Usage: stage NAME MOST_PERCENT_OF_THE_BUDGET COMMAND...
stage() {
    local name=$1 began=$SECONDS share=$((budget * $2 / 100)) left=$((budget - SECONDS)) result=ok
    local limit=$((share < left ? share : left))
    echo "== $name"
    if ((limit <= 0)); then
        result="FAILED: no time was left"
    else
        timeout --kill-after 5 "$limit" "${@:3}" </dev/null
        case $? in
        0) ;;
        124 | 137) result="FAILED: stopped after $limit s" ;;
        *) result=FAILED ;;
        esac
    fi
    summary+=("$(printf '%-10s %4d s  %s' "$name" $((SECONDS - began)) "$result")")
    [[ $result == ok ]] || status=1
    [[ $result == ok ]]
}

finish() {
    echo "== summary"
    printf '%s\n' "${summary[@]}"
    [[ ! -s $BUILD/gpu-table.md ]] || { echo && cat "$BUILD/gpu-table.md"; }
    exit $status
}

# Barge asks the driver questions whose answer may be an error, so those are no findings.
# Usage: sanitize TOOL PROGRAM TEST
sanitize() {
    local log=$2.$3.$1.log
    TEST_UNDER_SANITIZER=1 CMOCKA_TEST_FILTER="$3 on cuda-*" compute-sanitizer --tool "$1" \
        --error-exitcode 1 --report-api-errors no "$2" >"$log" 2>&1 && return
    echo "FAILED $1 $2 $3" && tail -n 40 "$log"
    return 1
}
export -f sanitize

# Prints "PROGRAM TEST" for each test of the kernels, so that they can run side by side. The tables
# of gigabytes would take the tools minutes.
kernel_tests() {
    grep -oE 'ON_EACH_(DEVICE|ACCELERATOR)\(\w+' tests/unit/{partition,pack,interop}/test_*.c |
        sed -E -e /test_huge/d -e "s#(.*)\.c:.*\(#$BUILD/\1 #"
}

# A path that has silently turned slow gives right results, so only its speed shows it.
bench() {
    set -o pipefail
    # The other programs have no GPU case, and import packages that this machine may lack.
    "$@" bench CASES="gpu GPU" ONLY="bench_pack bench_partition bench_transfer bench_gpu" |
        tee "$BUILD/gpu-bench.txt"
    local status=$?
    "$PYTHON" scripts/gpu_table.py <"$BUILD/gpu-bench.txt" >"$BUILD/gpu-table.md" && return $status
}
export -f bench

run_stage() {
    local pytest="-p no:benchmark -n $(($(nproc) < 8 ? $(nproc) : 8)) --gpu-only"
    if ! $has_gpu && [[ $1 == demo || $1 == bench || $1 == *check ]]; then
        summary+=("$(printf '%-10s %6s  SKIPPED: no GPU' "$1" '')")
        return
    fi
    case $1 in
    daemons) stage "$1" 25 "${make[@]}" test-python ARGS="$pytest tests/gpu" ;;
    kernels) stage "$1" 25 env CMOCKA_TEST_FILTER='* on cuda*' "${make[@]}" test-c ONLY="$rooms" ;;
    python) stage "$1" 25 "${make[@]}" test-python ARGS="$pytest tests/python" ;;
    demo) stage "$1" 10 "${make[@]}" demo DEVICE=cuda:0 ;;
    bench) stage "$1" 45 bash -c 'bench "$@"' - "${make[@]}" ;;
    *) stage "$1" 25 xargs -a <(kernel_tests) -P "$(nproc)" -n 2 bash -c 'sanitize "$@"' - "$1" ;;
    esac
}

read -ra stages <<<"${STAGES:-$all_stages}"
for name in "${stages[@]}"; do
    if [[ " $all_stages " != *" $name "* ]]; then
        echo "there is no stage '$name'; STAGES may hold: $all_stages" >&2
        exit 2
    fi
done
if [[ -z $NVCC ]]; then
    echo "nvcc is not on PATH, so this build cannot use a GPU" >&2
    exit 1
fi
PATH=$PATH:$(dirname "$(realpath "$NVCC")")
has_gpu=true
if nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>/dev/null; then
    make+=(CUDA_SIM=)
elif [[ $GPU == optional ]]; then
    has_gpu=false
else
    echo "nvidia-smi finds no GPU. With GPU=optional, the simulator stands in for one." >&2
    exit 1
fi

rm -f "$BUILD/gpu-table.md"
rooms="unit/device unit/pack unit/partition unit/interop"
stage build 50 "${make[@]}" all python test-programs ONLY="$rooms" || finish
for name in "${stages[@]}"; do
    run_stage "$name"
done
finish
