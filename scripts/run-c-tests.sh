#!/usr/bin/env bash
# Runs cmocka programs, one a core, shows the output of those that fail, and totals the cases.
set -u

printf '%s\n' "$@" | xargs -r -P "$(nproc)" -I{} \
    sh -c 'timeout 300 "$1" >"$1.log" 2>&1; echo $? >"$1.status"' sh {}

passed=0 failed=0 skipped=0
for program in "$@"; do
    ok=$(grep -c '^\[       OK \]' "$program.log")
    skips=$(awk '/^\[  SKIPPED \] .*[0-9]+ test\(s\)/ { sub(/ test\(s\).*/, ""); n += $NF }
                 END { print n + 0 }' "$program.log")
    passed=$((passed + ok)) skipped=$((skipped + skips))
    if [ "$(cat "$program.status")" = 0 ]; then
        echo "ok     ${program##*/tests/} ($ok)"
    else
        failed=$((failed + 1))
        echo "FAILED ${program##*/tests/} (exit status $(cat "$program.status"))"
        grep -v -e '^\[       OK \]' "$program.log" | tail -n 60
    fi
done
echo "C: $passed passed, $failed failed, $skipped skipped"
[ "$failed" = 0 ]
