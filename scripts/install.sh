#!/usr/bin/env bash
# Usage: install.sh ROOT BUILD VERSION BUNDLE_FROM COMPILER_AND_FLAGS...
# Lays a finished build out under ROOT.
set -euo pipefail
umask 022

root=$1 build=$2 version=$3 bundle_from=$4
compiler=("${@:5}")
major=${version%%.*}

# Writes standard input to ROOT/$1.
put() {
    install -D -m 644 /dev/stdin "$root/$1"
}

install -D -m 755 -t "$root/bin" "$build/stage/barged" "$build/stage/barge"
install -D -m 755 "$build/lib/libbarge.so.$major" "$root/lib/libbarge.so.$version"
ln -sf "libbarge.so.$version" "$root/lib/libbarge.so.$major"
ln -sf "libbarge.so.$major" "$root/lib/libbarge.so"
scripts/bundle-libraries.sh "$build/bin/barged" "$bundle_from" "$root/lib/barge" \
    "$root/share/doc/barge/licences"

install -D -m 644 -t "$root/include/barge" include/barge/*.h
# Barge's headers include DLPack's. A copy that is already there and new enough stays.
if ! grep -qs DLManagedTensorVersioned "$root/include/dlpack/dlpack.h"; then
    dlpack=$(echo '#include <dlpack/dlpack.h>' | "${compiler[@]}" -x c -M - |
        grep -o '[^ ]*dlpack/dlpack\.h')
    put include/dlpack/dlpack.h <"$dlpack"
fi

for template in scripts/package/*.in; do
    name=$(basename "$template" .in)
    folder=$([[ $name == *.pc ]] && echo pkgconfig || echo cmake/barge)
    sed "s/@VERSION@/$version/" "$template" | put "lib/$folder/$name"
done

"$build/bin/barge" --help=man | put share/man/man1/barge.1
"$build/bin/barged" --help=man | put share/man/man8/barged.8
"$build/bin/barge" --help=bash | put share/bash-completion/completions/barge
ln -sf barge "$root/share/bash-completion/completions/barged"
install -D -m 644 -t "$root/share/barge/conf" conf/*
[[ -z ${SHIPPED_SPARK_JAR-} ]] || install -D -m 644 -t "$root/share/barge" "$SHIPPED_SPARK_JAR"
install -D -m 644 -t "$root/share/doc/barge" docs/*.md docs/*.svg
install -D -m 644 -t "$root/share/doc/barge/examples" docs/examples/*.*
