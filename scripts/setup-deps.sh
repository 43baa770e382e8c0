#!/usr/bin/env bash
# Usage: setup-deps.sh FOLDER
# Finds or fetches the C dependencies, and writes FOLDER/deps.mk. It needs no root and changes
# nothing outside FOLDER but the package clients' caches. It takes the first source that works:
#   system   pkg-config finds every library, new enough
#   conda    pinned builds from conda-forge, through micromamba, mamba or conda
#   wheels   the system's libraries where they suit; UCX, c-blosc2 and DLPack from their makers'
#            wheels; any other unpacked from the distribution's .deb
# DEPS_FROM=SOURCE allows only that one.
# shellcheck disable=SC2317 # each from_SOURCE is called by its name
set -euo pipefail

mkdir -p "$1"
deps=$(cd "$1" && pwd -P)
log=$deps/setup.log
python=${PYTHON:-python3}

conda_pins=(ucx=1.22.0 dlpack=1.3 libuv=1.52.1 cmocka=2.0.1 openssl=3.6.5 xxhash=0.8.3
    libevent=2.1.12 libsqlite=3.54.1 c-blosc2=3.3.5)
ucx_wheel=libucx-cu13==1.22.0
blosc_wheel=blosc2==4.14.1
dlpack_wheel=apache-tvm-ffi==0.1.16

# pkg-config name, oldest version, Debian package, Fedora package
libraries=(
    "ucx 1.22 - -"
    "blosc2 3.3 - -"
    "libuv 1.44 libuv1-dev libuv-devel"
    "openssl 3.0 libssl-dev openssl-devel"
    "libevent_extra 2.1.12 libevent-dev libevent-devel"
    "sqlite3 3.34 libsqlite3-dev sqlite-devel"
    "libxxhash 0.8 libxxhash-dev xxhash-devel"
    "cmocka 1.1.5 libcmocka-dev libcmocka-devel"
)

cflags=() ldflags=()

use_folders() {
    cflags+=(-isystem "$1")
    ldflags+=("-L$2" "-Wl,-rpath,$2")
}

system_has_dlpack() {
    printf '#include <dlpack/dlpack.h>\nDLManagedTensorVersioned t; int type = kDLFloat8_e5m2;\n' |
        ${CC:-cc} -x c -fsyntax-only - 2>/dev/null
}

# Adds the flags of each library that the system has, and lists the rest in `missing`.
survey_system() {
    local row name oldest package folder
    missing=() missing_debs=()
    for row in "${libraries[@]}"; do
        read -r name oldest package _ <<<"$row"
        if ! pkg-config --atleast-version="$oldest" "$name" 2>/dev/null; then
            missing+=("$name")
            [[ $package == - ]] || missing_debs+=("$package")
            continue
        fi
        for folder in $(pkg-config --cflags-only-I "$name"); do
            cflags+=(-isystem "${folder#-I}")
        done
        for folder in $(pkg-config --libs-only-L "$name"); do
            ldflags+=("$folder" "-Wl,-rpath,${folder#-L}")
        done
    done
    system_has_dlpack || missing+=(dlpack)
}

from_system() {
    survey_system
    echo "the system lacks, or has too old: ${missing[*]:-nothing}"
    ((${#missing[@]} == 0))
}

from_conda() {
    local client
    client=$(command -v micromamba || command -v mamba || command -v conda) || {
        echo "no micromamba, mamba or conda is on PATH"
        return 1
    }
    rm -rf "$deps/conda"
    "$client" create --yes --quiet --prefix "$deps/conda" --override-channels -c conda-forge \
        "${conda_pins[@]}" || return
    use_folders "$deps/conda/include" "$deps/conda/lib"
}

# Usage: unpack_wheel REQUIREMENT FOLDER
unpack_wheel() {
    if ! "$python" -m pip --version; then
        "$python" -m venv "$deps/pip" || return
        python=$deps/pip/bin/python
    fi
    rm -rf "$2"
    "$python" -m pip download --disable-pip-version-check --no-deps --only-binary :all: \
        --dest "$2" "$1" || return
    "$python" -m zipfile --extract "$2"/*.whl "$2" && rm "$2"/*.whl
}

# Downloads development packages with the libraries that they stand on, and unpacks them.
unpack_debs() (
    rm -rf "$deps/debian" && mkdir -p "$deps"/debian/apt/{lists,cache/archives}/partial || exit
    cd "$deps/debian/apt" || exit
    # Private lists need no root, and the system's may be absent or stale.
    private=(-o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/cache" -o Debug::NoLocking=1)
    apt-get "${private[@]}" update || exit
    mapfile -t needed < <(apt-cache "${private[@]}" depends "$@" |
        awk '$1 ~ /Depends:/ && $2 ~ /^lib/ && $2 !~ /^libc6/ { print $2 }' | sort -u)
    apt-get "${private[@]}" download "$@" "${needed[@]}" || exit
    for package in ./*.deb; do
        dpkg-deb --extract "$package" .. || exit
    done
    cd .. && rm -rf apt
)

from_wheels() {
    survey_system
    if ((${#missing_debs[@]})); then
        local triple root=$deps/debian/usr
        triple=$(${CC:-cc} -print-multiarch) && unpack_debs "${missing_debs[@]}" || return
        use_folders "$root/include" "$root/lib/$triple"
        cflags+=(-isystem "$root/include/$triple")
    fi
    if [[ " ${missing[*]} " == *" ucx "* ]]; then
        unpack_wheel "$ucx_wheel" "$deps/ucx" || return
        use_folders "$deps/ucx/libucx/include" "$deps/ucx/libucx/lib"
    fi
    if [[ " ${missing[*]} " == *" blosc2 "* ]]; then
        unpack_wheel "$blosc_wheel" "$deps/blosc2" || return
        use_folders "$deps/blosc2/blosc2/include" "$deps/blosc2/blosc2/lib"
    fi
    if [[ " ${missing[*]} " == *" dlpack "* ]]; then
        unpack_wheel "$dlpack_wheel" "$deps/dlpack" || return
        cflags+=(-isystem "$deps/dlpack/tvm_ffi/3rdparty/dlpack/include")
    fi
}

packages_in_column() {
    printf '%s\n' "${libraries[@]}" | awk -v column="$1" '$column != "-" { printf " %s", $column }'
}

# Several checkouts may share the folder.
exec 9>"$deps/setup.lock"
flock 9 2>/dev/null || true
[[ ! -e $deps/deps.mk ]] || exit 0

echo "setting up the dependencies in $deps"
: >"$log"
for source in ${DEPS_FROM:-system conda wheels}; do
    cflags=() ldflags=()
    echo "== $source" >>"$log"
    if "from_$source" >>"$log" 2>&1; then
        printf 'DEP_SOURCE := %s\nDEP_CFLAGS := %s\nDEP_LDFLAGS := %s\n' \
            "$source" "${cflags[*]}" "${ldflags[*]}" >"$deps/deps.mk"
        echo "the dependencies come from: $source"
        exit 0
    fi
done

cat >&2 <<END
Barge's dependencies could not be set up; $log says why.
Put micromamba, mamba or conda on PATH, or else install these and run make again:
  Debian, Ubuntu:  apt-get install pkg-config python3-pip$(packages_in_column 3)
  Fedora, RHEL:    dnf install pkgconf python3-pip$(packages_in_column 4)
pip then fetches the rest. With no network, also install UCX 1.22, c-blosc2 3.3 and DLPack 1.3.
END
exit 1
