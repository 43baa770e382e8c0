#!/usr/bin/env bash
# Usage: build-released.sh COMMIT FOLDER DEPS
# Unpacks an earlier commit into FOLDER and builds it there, against the dependencies in DEPS. The
# file FOLDER/built says that it is ready. A checkout that lacks the commit builds nothing.
set -euo pipefail

commit=$1 folder=$2 deps=$(realpath "$3")

exec 9>"$folder.lock"
flock 9 # checkouts may share DEPS
[[ ! -e $folder/built ]] || exit 0
if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
    echo "this checkout has no history back to the released commit $commit"
    exit 0
fi

echo "building the released commit $commit"
rm -rf "$folder" && mkdir -p "$folder"
git archive "$commit" | tar -xC "$folder"
# It is host-only, because the CUDA simulator holds today's kernels and not the released ones. The
# empty environment keeps the options of the calling make away from it.
env -i PATH="$PATH" HOME="${HOME:-/}" make -C "$folder" CC="$CC" PYTHON="$PYTHON" DEPS="$deps" \
    NVCC= CFLAGS=-O1 all python >/dev/null
touch "$folder/built"
