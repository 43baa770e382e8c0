#!/usr/bin/env bash
# Installs the pinned C dependencies into the given folder and writes deps.mk there.
set -euo pipefail

mkdir -p "$1"
deps=$(cd "$1" && pwd -P)
prefix=$deps/conda
pins=(ucx=1.22.0 dlpack=1.3 libuv=1.52.1 cmocka=2.0.1 openssl=3.6.5 xxhash=0.8.3 libevent=2.1.12)

client=$(command -v micromamba || command -v mamba || command -v conda)
"$client" create --yes --quiet --prefix "$prefix" --override-channels -c conda-forge "${pins[@]}"
cat >"$deps/deps.mk" <<END
DEP_CFLAGS := -isystem $prefix/include
DEP_LDFLAGS := -L$prefix/lib -Wl,-rpath,$prefix/lib
END
