"""The macro and the function that start each of the C API's sized structs."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

from support.programs import ROOT, run

HEADERS = "".join(path.read_text() for path in sorted((ROOT / "include/barge").iterdir()))
STRUCTS = re.findall(r"typedef struct (\w+) \{\n +size_t struct_size;", HEADERS)

# Static objects have zeros in their padding, so they can be compared as bytes.
PROGRAM = """
#include <assert.h>
#include <barge/barge.h>
#include <string.h>

#define CHECK(type, MACRO) \\
    do { \\
        static const type fixed = MACRO; \\
        type local = MACRO; \\
        struct { type known; size_t later; } newer; \\
        assert(local.struct_size == sizeof local); \\
        type##_init(&local, sizeof local); \\
        assert(memcmp(&local, &fixed, sizeof local) == 0); \\
        memset(&newer, 0xff, sizeof newer); \\
        type##_init(&newer.known, sizeof(size_t)); \\
        assert(newer.known.struct_size == sizeof(size_t)); \\
        assert(((unsigned char *)&newer)[sizeof(size_t)] == 0xff); \\
        type##_init(&newer.known, sizeof newer); \\
        assert(newer.known.struct_size == sizeof newer && newer.later == 0); \\
    } while (0)

int main(void)
{
    CHECKS
    barge_shuffle_options shuffle = BARGE_SHUFFLE_OPTIONS;
    assert(shuffle.timeout == BARGE_DEFAULT_TIMEOUT && shuffle.ttl == BARGE_DEFAULT_SHUFFLE_TTL);
    return 0;
}
"""


@pytest.mark.parametrize(
    "compiler",
    ["cc -xc -std=c11", "c++ -xc++ -std=c++11", "clang -xc -std=c11", "clang++ -xc++ -std=c++17"],
)
def test_each_macro_compiles_strictly_and_equals_its_function(compiler, tmp_path):
    if not shutil.which(compiler.split()[0]):
        pytest.skip(f"{compiler.split()[0]} is not installed")
    assert {"barge_send_options", "barge_sparse"} <= set(STRUCTS)
    checks = "".join(f"CHECK({struct}, {struct.upper()});\n" for struct in STRUCTS)
    (tmp_path / "structs.c").write_text(PROGRAM.replace("CHECKS", checks))
    library = Path(os.environ["BUILD"], "lib").absolute()
    flags = [*shlex.split(os.environ["DEP_CFLAGS"]), f"-I{ROOT}/include"]
    flags += ["-Wall", "-Wextra", "-pedantic", "-Werror"]
    flags += [f"-L{library}", f"-Wl,-rpath,{library}", "-lbarge"]
    run(*compiler.split(), tmp_path / "structs.c", *flags, "-o", tmp_path / "structs")
    run(tmp_path / "structs")
