#!/usr/bin/env bash
# Usage: clang-tool.sh DEPS PYTHON clang-format|clang-tidy
# Links DEPS/lint/TOOL to the pinned major version of the tool, since each major formats and warns
# differently. It takes the system's if that fits, and otherwise installs the tool's wheel.
set -euo pipefail

mkdir -p "$1/lint"
folder=$(cd "$1/lint" && pwd -P)
python=$2 tool=$3
version=14.0.6

for name in "$tool-${version%%.*}" "$tool"; do
    if path=$(command -v "$name") && [[ $("$path" --version) == *"version ${version%%.*}."* ]]; then
        exec ln -sf "$path" "$folder/$tool"
    fi
done

# The wheel of clang-tidy 14 lacks the compiler's own headers. .clang-tidy suits 15 as well.
[[ $tool != clang-tidy ]] || version=15.0.2.1

echo "installing $tool $version into $folder"
"$python" -m venv "$folder/$tool-venv"
"$folder/$tool-venv/bin/python" -m pip install --quiet --disable-pip-version-check "$tool==$version"
ln -sf "$folder/$tool-venv/bin/$tool" "$folder/$tool"
