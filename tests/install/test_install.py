"""Installs Barge from a clone of the last commit, removes the clone, and uses what was installed.

Each fixture builds from nothing, so `make test-install` runs these apart from the other tests.
"""

import os
import pwd
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
CONDA_CLIENTS = {"micromamba", "mamba", "conda"}
NOBODY = pwd.getpwnam("nobody")

pytestmark = pytest.mark.timeout(1800)

SHIP_A_TABLE = """
import os, barge
assert os.getuid() != 0
with barge.local_cluster(2, host_memory="64M", spill_dir="none") as (a, b):
    barge.connect(a.socket).send({"city": ["Oslo", "Lima"]}, "trips", to=b.name).wait(30)
    table = barge.connect(b.socket).recv("trips", timeout=30)
    print(list(table["city"]))
"""

CMAKE_PROJECT = """
cmake_minimum_required(VERSION 3.16)
project(user C)
find_package(barge 0.1 REQUIRED)
add_executable(version version.c)
target_link_libraries(version barge::barge)
"""

PRINT_VERSION = """
#include <barge/barge.h>
#include <stdio.h>
int main(void) { return puts(barge_version()) < 0; }
"""


def run(*command, cwd=None, status=0, as_user=False, **variables):
    dropped = ("BARGE_", "MAKE", "MFLAGS", "PYTHONPATH", "BUILD", "LD_LIBRARY_PATH", "XDG_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    user = {"user": NOBODY.pw_uid, "group": NOBODY.pw_gid, "extra_groups": []}
    result = subprocess.run(
        [str(word) for word in command],
        cwd=cwd or "/",
        env=kept | {name: str(value) for name, value in variables.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **(user if as_user and os.getuid() == 0 else {}),
    )
    assert result.returncode == status, result.stdout[-5000:]
    return result.stdout


@pytest.fixture(scope="module")
def folder():
    """Unlike pytest's own folders, another user can enter it."""
    with tempfile.TemporaryDirectory(prefix="barge-install-") as name:
        os.chmod(name, 0o755)
        yield Path(name)


@pytest.fixture(scope="module")
def path_without_conda(folder):
    links = folder / "path"
    links.mkdir()
    for entry in os.environ["PATH"].split(":"):
        for program in Path(entry).glob("*"):
            if program.name not in CONDA_CLIENTS and not (links / program.name).is_symlink():
                (links / program.name).symlink_to(program)
    # nvcc finds its toolkit from the folder that it is called in.
    nvcc = shutil.which("nvcc")
    return f"{Path(nvcc).resolve().parent}:{links}" if nvcc else str(links)


def clone(folder, name):
    run("git", "clone", "--quiet", f"file://{ROOT}", folder / name)
    return folder / name


@pytest.fixture(scope="module")
def packaged(folder):
    """The unpacked tarball, moved, and the wheel."""
    source = clone(folder, "package-source")
    run("make", "package", cwd=source)
    (tarball,) = source.glob("dist/*.tar.gz")
    (wheel,) = source.glob("dist/*-abi3-*.whl")
    run("tar", "-xzf", tarball, cwd=folder)
    prefix = (folder / tarball.name.removesuffix(".tar.gz")).rename(folder / "moved")
    wheel = wheel.rename(folder / wheel.name)
    shutil.rmtree(source)
    return prefix, wheel


def ship_from_python(requirement, site, **variables):
    run(sys.executable, "-m", "pip", "install", "--target", site, requirement, **variables)
    # This interpreter may be in root's home folder, where the other user cannot go.
    for python in (sys.executable, "/usr/bin/python3"):
        try:
            output = run(python, "-c", SHIP_A_TABLE, as_user=True, PYTHONPATH=site, PATH="/none")
        except PermissionError:
            continue
        assert output == "['Oslo', 'Lima']\n"
        return
    pytest.fail("there is no Python that another user may run")


def ship_from_c(prefix, folder):
    folder.mkdir()
    flags = run(
        "pkg-config", "--cflags", "--libs", "barge", PKG_CONFIG_PATH=prefix / "lib/pkgconfig"
    )
    for example in ("producer", "consumer"):
        source = prefix / f"share/doc/barge/examples/{example}.c"
        run("cc", "-std=c11", "-O2", source, *flags.split(), "-o", folder / example)
    shutil.copy(ROOT / "scripts/demo.sh", folder)
    output = run(folder / "demo.sh", as_user=True, PATH=f"{prefix}/bin:{folder}:/usr/bin:/bin")
    assert output.count("every value verified") == 2


def test_the_tarball_and_the_wheel_ship_a_table(packaged, folder):
    prefix, wheel = packaged
    ship_from_python(wheel, folder / "wheel-site")
    ship_from_c(prefix, folder / "tarball-examples")


def test_pip_alone_runs_the_readme(folder):
    source, venv = clone(folder, "pip-source"), folder / "venv"
    readme = (source / "README.md").read_text()
    command, example = re.findall(r"^```\w+\n(.*?)^```", readme, re.DOTALL | re.MULTILINE)[:2]
    pip, install, checkout, *others = command.partition("#")[0].split()
    assert checkout == "."
    run(sys.executable, "-m", "venv", venv)
    run(venv / "bin" / pip, install, f"git+file://{source}", *others)
    shutil.rmtree(source)

    for path in "/none", venv / "bin":
        output = run(venv / "bin/python", "-c", example, PATH=path)
        assert "12." in output and '"Oslo","Rio"' in output
    for program in "barge", "barged":
        assert run(program, "--version", PATH=venv / "bin").startswith(f"{program} ")
    (programs,) = venv.glob("lib/*/site-packages/barge_programs")
    assert_needs_only_glibc(programs)


def test_the_wheel_holds_every_subpackage(packaged):
    sources = run("git", "ls-tree", "-r", "--name-only", "HEAD", cwd=ROOT / "src/python").split()
    with zipfile.ZipFile(packaged[1]) as wheel:
        held = {name for name in wheel.namelist() if name.startswith("barge/")}
    assert held - {"barge/_barge.abi3.so", "barge/spark/barge-spark.jar"} == {
        name for name in sources if name.startswith("barge/")
    }
    assert {"barge/files/__main__.py", "barge/ray/__init__.py"} <= held


@pytest.mark.skipif(not shutil.which("javac"), reason="there is no JDK")
def test_the_tarball_and_the_wheel_hold_the_jar(packaged):
    prefix, wheel = packaged
    with zipfile.ZipFile(wheel) as archive:
        jar = archive.read("barge/spark/barge-spark.jar")
    assert jar == (prefix / "share/barge/barge-spark.jar").read_bytes()


def test_the_tarball_needs_only_glibc(packaged):
    assert_needs_only_glibc(packaged[0])


def assert_needs_only_glibc(prefix):
    for program in ("bin/barged", "bin/barge"):
        outside = re.findall(rf"(\S+) => (?!{prefix}/)", run("ldd", prefix / program))
        assert all(re.match(r"lib(c|m|dl|rt|pthread)\.so", name) for name in outside), outside
    assert (prefix / "lib/barge/ucx/libuct_cuda.so.0").exists()
    assert list(prefix.glob("share/doc/barge/licences/ucx*"))
    assert list(prefix.glob("share/doc/barge/licences/*blosc2*"))
    assert not list(prefix.glob("lib/barge/libcudart*"))
    if list(prefix.glob("lib/barge/libsqlite3*")):
        assert list(prefix.glob("share/doc/barge/licences/libsqlite*"))


def test_the_library_is_versioned_and_stands_alone(packaged):
    library = packaged[0] / "lib/libbarge.so"
    dynamic = run("readelf", "--dynamic", library)
    assert "soname: [libbarge.so.0]" in dynamic
    assert not re.search("libuc|libuv|libssl|libcuda|PATH", dynamic)
    symbols = run("nm", "--dynamic", "--defined-only", "--format=posix", library).splitlines()
    assert symbols
    assert all(re.match(r"barge_\w+@@BARGE_|BARGE_", line) for line in symbols)


@pytest.mark.parametrize("language", [("cc", "-xc", "-std=c11"), ("c++", "-xc++", "-std=c++11")])
def test_each_header_compiles_alone(packaged, language):
    include = packaged[0] / "include"
    strict = ["-Wall", "-Wextra", "-pedantic", "-Werror", "-fsyntax-only", f"-I{include}"]
    run(*language, *strict, *include.glob("barge/*.h"))


@pytest.mark.skipif(not shutil.which("cmake"), reason="CMake is not installed")
def test_cmake_and_cxx_find_the_library(packaged, tmp_path):
    prefix, _ = packaged
    (tmp_path / "CMakeLists.txt").write_text(CMAKE_PROJECT)
    (tmp_path / "version.c").write_text(PRINT_VERSION)
    run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    flags = run(
        "pkg-config", "--cflags", "--libs", "barge", PKG_CONFIG_PATH=prefix / "lib/pkgconfig"
    )
    run("c++", "-xc++", "version.c", *flags.split(), "-o", "cxx", cwd=tmp_path)
    for program in ("build/version", "cxx"):
        assert f"barge {run(tmp_path / program)}" == run(prefix / "bin/barge", "--version")


@pytest.mark.skipif(not shutil.which("man"), reason="man is not installed")
def test_the_manual_pages_render(packaged):
    for page, words in (("barge", "barge keygen"), ("barged", "host_memory")):
        text = run("man", "--warnings", page, MANPATH=packaged[0] / "share/man")
        assert words in text
        assert "warning" not in text


def test_a_clone_without_conda_runs_the_demo_and_installs(folder, path_without_conda):
    source, prefix = clone(folder, "plain-source"), folder / "plain"
    output = run("make", "demo", cwd=source, PATH=path_without_conda)
    assert "come from: conda" not in output
    assert output.count("every value verified") == 2
    run("make", "install", f"PREFIX={prefix}", cwd=source, PATH=path_without_conda)
    shutil.rmtree(source)
    ship_from_python(f"git+file://{ROOT}", folder / "git-site", PATH=path_without_conda)
    ship_from_c(prefix, folder / "plain-examples")


def test_with_no_source_of_dependencies_one_message_says_what_to_install(tmp_path):
    no_conda = {"DEPS_FROM": "system wheels", "PYTHON": "false", "PKG_CONFIG_LIBDIR": tmp_path}
    output = run(ROOT / "scripts/setup-deps.sh", tmp_path / "deps", status=1, **no_conda)
    assert "apt-get install pkg-config python3-pip libuv1-dev" in output
    assert not (tmp_path / "deps/deps.mk").exists()
