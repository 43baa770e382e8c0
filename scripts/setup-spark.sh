#!/usr/bin/env bash
# Usage: setup-spark.sh FOLDER REQUIREMENTS VENV_PYTHON PYTHON
# Puts the pinned pyspark in FOLDER, for its jars: as a link if either Python has it, or else from pip.
set -euo pipefail

folder=$1 requirements=$2 python=$4
version=$(sed -n 's/^pyspark==//p' "$requirements")
find_it='
import importlib.metadata, sys
package = importlib.metadata.distribution("pyspark")
print(package.locate_file("pyspark")) if package.version == sys.argv[1] else sys.exit(1)'

mkdir -p "$folder"
for candidate in "${@:3}"; do
    if package=$("$candidate" -c "$find_it" "$version" 2>/dev/null); then
        exec ln -sfn "$package" "$folder/pyspark"
    fi
done

echo "fetching pyspark $version into $folder"
rm -f "$folder/pyspark"
"$python" -m pip install --quiet --disable-pip-version-check --no-deps --target "$folder" \
    --requirement "$requirements"
