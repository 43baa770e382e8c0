#!/usr/bin/env bash
# Usage: offline-deps.sh FOLDER LIBRARY_FLAGS COMPILER_AND_FLAGS...
# Fills FOLDER with a stripped copy of the C dependencies that works wherever it is moved.
set -euo pipefail

into=$1
read -ra libraries <<<"$2"
compiler=("${@:3}")
limit_bytes=40000000
families='blosc2|dlpack|event2|openssl|uc[mpst]|uv'

# Built aside, since the dependencies in use may be the ones that it replaces.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
stage=$work/stage
mkdir -p "$stage/include"

# The compiler says where each header in use is. A library's whole folder of them comes along.
grep -rhE "^#include <($families|cmocka|xxhash)[/.]" include src tests | sort -u |
    "${compiler[@]}" -x c -M - | tr -s ' ' '\n' |
    sed -nE -e "s#^(.*/include(/[^/]*-linux-[^/]*)?/($families))/.*#\1#p" \
        -e '\#/(blosc2|cmocka[a-z_]*|uv|xxhash)\.h$#p' | sort -u |
    xargs -d '\n' cp -RL -t "$stage/include"

echo 'int main(void) { return 0; }' |
    "${compiler[@]}" -x c - -Wl,--no-as-needed "${libraries[@]}" -o "$work/probe"
scripts/bundle-libraries.sh "$work/probe" / "$stage/lib" "$stage/licences"
find "$stage/lib" -type f -exec strip --strip-unneeded {} +
for name in "${libraries[@]/#-l/lib}"; do
    ln -s "$(find "$stage/lib" -name "${name}[-.]*" -printf %f)" "$stage/lib/$name.so"
done

cat >"$stage/deps.mk" <<'END'
DEP_SOURCE := offline
DEP_CFLAGS := -isystem $(abspath $(DEPS))/include
DEP_LDFLAGS := -L$(abspath $(DEPS))/lib -Wl,--disable-new-dtags -Wl,-rpath,$(abspath $(DEPS))/lib
VENV_PYTHON ?= $(PYTHON)
END

bytes=$(du -sb "$stage" | cut -f1)
if ((bytes >= limit_bytes)); then
    echo "the dependencies take $((bytes / 1000000)) MB, over the limit of 40" >&2
    exit 1
fi
rm -rf "$into"
mv "$stage" "$into"
echo "$into holds the dependencies, in $((bytes / 1000000)) MB"
