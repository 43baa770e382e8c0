"""The manual's examples run as they are written, and its links lead somewhere.

A block marked `python` is a whole program. One marked `py` is a sketch.
"""

import fnmatch
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import support

ROOT = Path(__file__).resolve().parents[3]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language, pages):
    return [
        pytest.param(block, id=f"{page.stem}-{number}")
        for page in pages
        for number, block in enumerate(
            re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
        )
    ]


# Dask's examples start processes of their own, and its tests run them.
@pytest.mark.parametrize("code", blocks("python", [p for p in PAGES if p.stem != "dask"]))
def test_python_example(code):
    if re.search(r"^import .*torch", code, re.MULTILINE):
        pytest.importorskip("torch")
    exec(code, {})


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    file, _, anchor = link.partition("#")
    target = page.parent / file if file else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)", page.read_text())
    assert [link for link in links if not leads_somewhere(page, link)] == []


def run(command, node, folder):
    environment = {**os.environ, "BARGE_SOCKET": node.socket, "BARGE_PYTHON": sys.executable}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_c_examples(site, tmp_path):
    library = Path(os.environ["BUILD"], "lib")
    flags = [*shlex.split(os.environ["DEP_CFLAGS"]), "-std=c11", "-Wall", "-Werror"]
    flags += [f"-I{ROOT}/include", f"-L{library}", f"-Wl,-rpath,{library}", "-lbarge"]
    programs = [block.values[0] for block in blocks("c", [ROOT / "docs/c.md"])]
    assert programs[0].count("\n") < 20
    outputs = []
    node = site.one(**support.SETTINGS)
    for program in programs:
        (tmp_path / "example.c").write_text(program)
        run(["cc", "example.c", *flags, "-o", "example"], node, tmp_path)
        outputs.append(run(["./example"], node, tmp_path))
    assert outputs == ["sent\n", "Rio\n", "3\n"]


def test_the_example_on_libuv(site, tmp_path):
    library = Path(os.environ["BUILD"], "lib")
    flags = shlex.split(f"{os.environ['DEP_CFLAGS']} {os.environ['DEP_LDFLAGS']}")
    flags += ["-std=c11", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include"]
    flags += [f"-L{library}", f"-Wl,-rpath,{library}", "-lbarge", "-luv"]
    node = site.one(**support.SETTINGS)
    run(["cc", ROOT / "docs/examples/event_loop.c", *flags, "-o", "example"], node, tmp_path)
    assert sorted(run(["./example"], node, tmp_path).splitlines()) == ["left: 42", "right: 42"]
    assert node.connect().list() == []


def test_the_c_reference_names_every_call():
    headers = "".join(path.read_text() for path in (ROOT / "include/barge").iterdir())
    calls = set(re.findall(r"^BARGE_API [^(]*?\bbarge_(\w+)\(", headers, re.MULTILINE))
    table = (ROOT / "docs/c.md").read_text().partition("| Header |")[2]
    named = [set(fnmatch.filter(calls, name)) for name in re.findall(r"`([a-z_*]+)`", table)]
    assert calls and set().union(*named) == calls


def test_the_quick_start(site, tmp_path):
    (session,) = blocks("console", [ROOT / "docs/quick-start.md"])
    node = site.one(**support.SETTINGS)
    run(["sh", "-ec", session.values[0].replace("$ ", "")], node, tmp_path)
    trips = pq.read_table(tmp_path / "trips.parquet")
    assert trips.to_pydict() == {"city": ["Oslo", "Rio"], "fare": [7.5, 12.0]}
