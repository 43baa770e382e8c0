#!/usr/bin/env bash
# Prints a C++ file that includes a kernel source and registers its kernels with the simulator.
#   list-kernels.sh SOURCE COMPILER [FLAGS...]
set -euo pipefail

source=$1
shift
echo "#include \"$source\""
# After preprocessing, a kernel reads: SIM_GLOBAL void @BOUND@ NAME, with or without the bound.
"$@" -DSIM_LISTING -E -P -x c++ "$source" | tr '\n' ' ' |
    { grep -oE 'SIM_GLOBAL *(void *)?(@[^@]*@ *)?(void *)?\w+' || true; } |
    sed -E 's/.*@([^@]*)@.*\b(\w+)$/SIM_KERNEL(\2, \1)/; s/^SIM_GLOBAL.* (\w+)$/SIM_KERNEL(\1, 1024)/'
