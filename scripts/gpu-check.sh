#!/usr/bin/env bash
# The stages of `make gpu-check`. Each runs even if another has failed, and all share one budget.
# shellcheck disable=SC2317 # `stage` calls the functions by name
set -uo pipefail

budget=${GPU_CHECK_SECONDS:-350}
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
    summary+=("$(printf '%-18s %4d s  %s' "$name" $((SECONDS - began)) "$result")")
    [[ $result == ok ]] || status=1
    [[ $result == ok ]]
}

skip() {
    summary+=("$(printf '%-18s %6s  SKIPPED: %s' "$1" '' "$2")")
}

finish() {
    echo "== summary"
    printf '%s\n' "${summary[@]}"
    exit $status
}

# Barge asks the driver questions whose answer may be an error, so those are no findings.
sanitize() {
    local log=$2.$1.log
    if TEST_WITHOUT_POOL=1 CMOCKA_TEST_FILTER='* on cuda*' compute-sanitizer --tool "$1" \
        --error-exitcode 1 --report-api-errors no "$2" >"$log" 2>&1; then
        echo "ok     $1 $2"
    else
        echo "FAILED $1 $2" && tail -n 40 "$log"
        return 1
    fi
}
export -f sanitize

if [[ -z $NVCC ]]; then
    echo "nvcc is not on PATH, so this build cannot use a GPU" >&2
    exit 1
fi
has_gpu=true
if ! nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>/dev/null; then
    has_gpu=false
    if [[ $GPU != optional ]]; then
        echo "nvidia-smi finds no GPU. With GPU=optional, the simulator stands in for one." >&2
        exit 1
    fi
fi

stage build 50 "${make[@]}" all python test-programs || finish
stage "C tests" 25 "${make[@]}" test-c ONLY=unit/
stage "GPU tests" 35 "${make[@]}" test-python ARGS=tests/gpu
if ! $has_gpu; then
    skip "GPU benchmarks" "no GPU"
    skip compute-sanitizer "no GPU"
    finish
fi
stage demo 10 "${make[@]}" demo DEVICE=cuda:0
# The other programs have no GPU case, and import packages that this machine may lack.
stage "GPU benchmarks" 35 "${make[@]}" bench CASES="gpu GPU" \
    ONLY="bench_pack bench_partition bench_transfer bench_gpu"

PATH=$PATH:$(dirname "$(realpath "$NVCC")")
# The tables of gigabytes would take these tools minutes.
kernel_tests=$(find "$BUILD"/tests/unit/{pack,partition,interop} -type f -executable ! -name test_huge)
for tool in memcheck synccheck racecheck; do
    stage "$tool" 20 xargs -a <(echo "$kernel_tests") -P 8 -n 1 bash -c 'sanitize "$@"' - "$tool"
done
finish
