#!/usr/bin/env bash
# Usage: setup-venv.sh DEPS PYTHON REQUIREMENTS...
# Makes DEPS/venv if it is absent, and installs the pinned requirement files into it.
#
# PyPI's PyTorch brings gigabytes of CUDA libraries, so it is used only under TORCH=pypi. By default
# the venv stands on conda-forge's Python and CPU build of PyTorch. With no conda client, or under
# TORCH=none, it stands on PYTHON, and the tests that need PyTorch count as skipped.
set -euo pipefail

mkdir -p "$1"
deps=$(cd "$1" && pwd -P)
python=$2
shift 2
venv=$deps/venv
torch_version=2.13.0
torch=${TORCH:-conda}

# Several checkouts may share DEPS.
exec 9>"$deps/venv.lock"
flock 9

make_conda_base() {
    local client
    client=$(command -v micromamba || command -v mamba || command -v conda) || return 1
    rm -rf "$deps/python"
    "$client" create --yes --quiet --prefix "$deps/python" --override-channels -c conda-forge \
        python=3.11 "pytorch=$torch_version=cpu_generic*"
}

if [[ ! -e $venv/.created ]]; then
    echo "making $venv"
    if [[ $torch == conda ]] && make_conda_base; then
        "$deps/python/bin/python" -m venv --clear --system-site-packages "$venv"
    else
        "$python" -m venv --clear "$venv"
    fi
    touch "$venv/.created"
fi

install=("$venv/bin/python" -m pip install --quiet --disable-pip-version-check)
"${install[@]}" "${@/#/--requirement=}"
if [[ $torch == pypi ]]; then
    "${install[@]}" "torch==$torch_version"
fi
