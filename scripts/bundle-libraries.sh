#!/usr/bin/env bash
# Usage: bundle-libraries.sh PROGRAM FROM LIBRARY_FOLDER LICENCE_FOLDER
# Copies the libraries that PROGRAM loads from below the folder FROM, with UCX's modules, the
# verbs providers and the licences that came with them. The C library and the GPU driver always
# belong to the host. So does the CUDA runtime, which only UCX's optional memory hooks load.
set -euo pipefail

program=$1 from=$(realpath "$2") into=$3 licences=$4
host_libraries='^(ld-linux|lib(c|m|dl|rt|pthread|resolv|util|cuda|cudart|nvidia-[a-z]+)\.so)'

# Prints "SONAME PATH" for each library that $1 loads and that is to be bundled.
loaded_by() {
    local name arrow path
    ldd "$1" | while read -r name arrow path _; do
        if [[ $arrow == "=>" && $path == /* && ! $name =~ $host_libraries &&
            $(realpath "$path") == "${from%/}"/* ]]; then
            echo "$name $path"
        fi
    done
}

# Finds the licence of a library from conda, from a wheel or from a .deb.
copy_licence() {
    local file package record source
    file=$(realpath "$1")
    if record=$(grep -slF "/${file##*/}\"" "${file%/lib/*}"/conda-meta/*.json); then
        package=$(basename "${record%%$'\n'*}" .json)
        source=$(sed -n 's/.*"extracted_package_dir": *"\([^"]*\)".*/\1/p' \
            "${record%%$'\n'*}")/info/licenses
    elif [[ $file == */libucx/lib/* || $file == */blosc2/blosc2/lib/* ]]; then
        package=$(basename "${file%/*/lib/*}") source=$(echo "${file%/*/lib/*}"/*.dist-info/licenses)
    else
        package=${file##*/}
        package=${package%%[-._]*}
        source=$(find -L "${file%%/usr/lib/*}/usr/share/doc/$package"* -name copyright -print -quit \
            2>/dev/null) || true
    fi
    if [[ -e $source && ! -e $licences/$package ]]; then
        mkdir -p "$licences"
        cp -RL "$source" "$licences/$package"
    elif [[ ${file##*/} == libsqlite3.* && ! -e $licences/$package ]]; then
        mkdir -p "$licences"
        echo "SQLite is in the public domain: https://sqlite.org/copyright.html" >"$licences/$package"
    fi
}

bundle_for() {
    local name path
    while read -r name path; do
        [[ ! -e $into/$name ]] || continue
        install -D -m 644 "$path" "$into/$name"
        copy_licence "$path"
    done < <(loaded_by "$1")
}

rm -rf "$into"
bundle_for "$program"

# UCX looks for its modules in a folder beside libucs.
ucs=$(loaded_by "$program" | sed -n 's/^libucs\.so[^ ]* //p')
[[ -n $ucs ]] || exit 0
for module in "${ucs%/*}"/ucx/libuc[mst]_*.so.0; do
    [[ -e $module ]] || continue
    install -D -m 644 "$module" "$into/ucx/${module##*/}"
    bundle_for "$module"
done

# Nothing links to a provider: barged loads those in this folder. One that is also a library of
# UCX's stays a link to it, since two copies would each claim the device.
for provider in "${ucs%/*}"/libibverbs/*-rdmav*.so; do
    [[ -e $provider && -e $into/libibverbs.so.1 ]] || continue
    mkdir -p "$into/libibverbs"
    library=$(basename "$(realpath "$provider")" | sed -E 's/(\.so\.[0-9]+)\..*/\1/')
    if [[ -e $into/$library ]]; then
        ln -s "../$library" "$into/libibverbs/${provider##*/}"
    else
        install -m 644 "$provider" "$into/libibverbs/${provider##*/}"
        bundle_for "$provider"
    fi
done
rm -f "$into"/libuc[mst]_*.so.0 # modules that other modules load; they are in ucx/
