#!/usr/bin/env bash
# Prints a C file that holds the given fatbins and lists them in bg_kernel_images.
set -euo pipefail

list='' count=0
for fatbin in "$@"; do
    name=bg_kernel_image_$((count += 1))
    cat <<END
__asm__(".pushsection .rodata\n.balign 16\n$name:\n.incbin \"$fatbin\"\n.popsection");
extern const char ${name}[] __attribute__((visibility("hidden")));
END
    list+="$name, "
done
echo "const void *const bg_kernel_images[] = {${list}0};"
