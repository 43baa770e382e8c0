"""Checks that includes point down the list of folders, that neither they nor Python's imports form
a cycle, and that no folder holds too many modules. A module is a source file together with the
header of the same name."""

import ast
import re
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from pathlib import Path

# A folder may include what is listed after it. CONTRIBUTING.md gives each one's job.
FOLDERS = """
    src/python/ext src/spark src/cli
    src/daemon src/daemon/admin src/daemon/shuffle src/daemon/tables src/daemon/session
    src/settings src/shuffle src/net/transfer src/net/ucx src/net/link src/store src/loop
    src/start src/stream
    src/client src/poller src/ipc src/wire src/tree src/recast src/interop src/file
    src/partition src/pack src/table src/device/cuda src/device kernels src/base
""".split()  # noqa: SIM905
MOST_MODULES = 20
C_SUFFIXES = {".c", ".h", ".cu"}
INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)


def files_in(root: Path, folders: list[str], suffixes: set[str]) -> list[Path]:
    found = (path for folder in folders for path in (root / folder).rglob("*"))
    return sorted(path.relative_to(root) for path in found if path.suffix in suffixes)


def includes(root: Path) -> Iterator[tuple[Path, Path]]:
    for path in files_in(root, ["src", "kernels"], C_SUFFIXES):
        for name in INCLUDE.findall((root / path).read_text()):
            places = (Path("src", name), Path(name), path.parent / name)
            if header := next((place for place in places if (root / place).exists()), None):
                yield path, header


def imported_names(node: ast.AST) -> Iterator[str]:
    """The dotted names that are imported when a module is loaded."""
    match node:
        case ast.Import():
            yield from (alias.name for alias in node.names)
        case ast.ImportFrom():
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.If(test=ast.Name("TYPE_CHECKING")):
            pass
        case _:
            for child in ast.iter_child_nodes(node):
                yield from imported_names(child)


def imports(root: Path) -> Iterator[tuple[Path, Path]]:
    paths = files_in(root, ["src/python"], {".py", ".pyi"})
    modules = {".".join(p.with_suffix("").parts[2:]).removesuffix(".__init__"): p for p in paths}
    for path in paths:
        for name in imported_names(ast.parse((root / path).read_text())):
            if module := modules.get(name) or modules.get(name.rpartition(".")[0]):
                yield path, module


def upward_includes(root: Path) -> Iterator[str]:
    level = {Path(folder): index for index, folder in enumerate(FOLDERS)}
    for folder in {path.parent for path in files_in(root, ["src"], C_SUFFIXES)} - level.keys():
        yield f"{folder} is not in the list of folders"
    for path, header in includes(root):
        if level.get(header.parent, len(level)) < level.get(path.parent, 0):
            yield f"{path} includes {header}, which is above it"


def shortest_way(needs: dict[Path, set[Path]], start: Path, goal: Path) -> list[Path]:
    """The modules from `start` to `goal`, or none if no includes lead there."""
    ways, seen = deque([[start]]), {start}
    while ways:
        way = ways.popleft()
        if way[-1] == goal:
            return way
        further = needs.get(way[-1], set()) - seen
        seen |= further
        ways.extend([*way, module] for module in sorted(further))
    return []


def cycles(root: Path) -> Iterator[str]:
    """For every include or import that is part of a cycle, the shortest cycle through it."""
    needs = defaultdict(set)
    for path, header in [*includes(root), *imports(root)]:
        if path.with_suffix("") != header.with_suffix(""):
            needs[path.with_suffix("")].add(header.with_suffix(""))
    found = set()
    for module, needed in needs.items():
        for way in filter(None, (shortest_way(needs, other, module) for other in needed)):
            first = way.index(min(way))
            found.add((*way[first:], *way[: first + 1]))
    for cycle in sorted(found):
        yield "these include each other: " + " -> ".join(map(str, cycle))


def crowded_folders(root: Path) -> Iterator[str]:
    files = files_in(root, ["src", "tests"], C_SUFFIXES | {".py", ".java"})
    counts = Counter(module.parent for module in {path.with_suffix("") for path in files})
    for folder, count in counts.items():
        if count > MOST_MODULES:
            yield f"{folder} has {count} modules; the most is {MOST_MODULES}"


def main() -> int:
    root = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
    faults = [*upward_includes(root), *cycles(root), *crowded_folders(root)]
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
