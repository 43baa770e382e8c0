#!/usr/bin/env bash
# Usage: stage-wheel.sh ROOT BUILD COMPILER...
# Lays out the built files of the wheel under ROOT.
set -euo pipefail

root=$1 build=$2
compiler=("${@:3}")
programs=$root/barge_programs

rm -rf "$root"
install -D -t "$root/barge" "$build/python/barge/_barge.abi3.so"
install -D -t "$programs/bin" "$build/stage/barged" "$build/stage/barge"
strip --strip-debug "$root"/barge/* "$programs"/bin/*
[[ -z ${SHIPPED_SPARK_JAR-} ]] || install -D -m 644 -t "$root/barge/spark" "$SHIPPED_SPARK_JAR"
scripts/bundle-libraries.sh "$build/bin/barged" / "$programs/lib/barge" \
    "$programs/share/doc/barge/licences"

# A wheel holds no links, and two copies of a provider would each claim the device. So each link
# becomes an empty library that loads what it pointed to.
for provider in "$programs"/lib/barge/libibverbs/*; do
    [[ -L $provider ]] || continue
    library=$(realpath "$provider")
    rm "$provider"
    "${compiler[@]}" -shared -nostdlib -Wl,--no-as-needed "$library" -o "$provider"
done
