"""scripts/check_layout.py, on small trees that each break one of its rules."""

import sys
from pathlib import Path

import pytest

from support.programs import ROOT, run

SOUND = {
    "src/base/status.h": "",
    "src/base/status.c": '#include "base/status.h"\n#include <stdio.h>\n',
    "src/pack/plan.h": '#include "base/status.h"\n#include "kernels/pack.h"\n',
    "src/pack/plan.c": '#include "pack/plan.h"\n#include "pack/piece.h"\n',
    "src/pack/piece.h": "",
    "kernels/pack.h": '#include "base/status.h"\n',
}


def check(root: Path, files: dict[str, str], status: int) -> list[str]:
    for name, text in (SOUND | files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    printed = run(sys.executable, ROOT / "scripts/check_layout.py", root, status=status).stdout
    return printed.splitlines()


def test_a_sound_tree_passes(tmp_path: Path) -> None:
    assert check(tmp_path, {}, status=0) == []


@pytest.mark.parametrize("source", ["src/base/log.c", "kernels/hash.cu"])
def test_an_include_that_points_upward_is_named(tmp_path: Path, source: str) -> None:
    faults = check(tmp_path, {source: '#include "pack/piece.h"\n'}, status=1)
    assert faults == [f"{source} includes src/pack/piece.h, which is above it"]


def test_a_cycle_through_a_source_file_is_named(tmp_path: Path) -> None:
    (fault,) = check(tmp_path, {"src/pack/piece.c": '#include "plan.h"\n'}, status=1)
    words, _, modules = fault.partition(": ")
    assert words == "these include each other"
    assert set(modules.split(" -> ")) == {"src/pack/piece", "src/pack/plan"}


def test_every_cycle_is_named_once(tmp_path: Path) -> None:
    needs = {"a": "b", "b": "ac", "c": "a", "x": "y", "y": "x", "z": "ax"}
    files = {
        f"src/store/{name}.h": "".join(f'#include "{other}.h"\n' for other in others)
        for name, others in needs.items()
    }
    faults = [fault.replace("src/store/", "") for fault in check(tmp_path, files, status=1)]
    cycles = ["a -> b -> a", "a -> b -> c -> a", "x -> y -> x"]
    assert faults == [f"these include each other: {cycle}" for cycle in cycles]


@pytest.mark.parametrize(
    ("text", "is_cycle"),
    [
        ("from barge import table", True),
        ("from barge.table import Table", True),
        ("try:\n    import barge.table\nfinally:\n    pass", True),
        ("def restore():\n    from barge import table", False),
        ("if TYPE_CHECKING:\n    from barge import table", False),
    ],
)
def test_a_cycle_of_imports_is_named(tmp_path: Path, text: str, is_cycle: bool) -> None:
    files = {"src/python/barge/table.py": "import barge.column", "src/python/barge/column.py": text}
    faults = check(tmp_path, files, status=int(is_cycle))
    cycle = "these include each other: column -> table -> column"
    assert [fault.replace("src/python/barge/", "") for fault in faults] == [cycle] * is_cycle


def test_a_folder_that_has_no_place_in_the_list_is_named(tmp_path: Path) -> None:
    faults = check(tmp_path, {"src/misc/odds.c": ""}, status=1)
    assert faults == ["src/misc is not in the list of folders"]


@pytest.mark.parametrize(
    ("folder", "suffixes"), [("src/store", [".c", ".h"]), ("tests/python/api", [".py"])]
)
def test_a_folder_holds_twenty_modules(tmp_path: Path, folder: str, suffixes: list[str]) -> None:
    files = {f"{folder}/m{number}{suffix}": "" for number in range(20) for suffix in suffixes}
    assert check(tmp_path, files, status=0) == []
    faults = check(tmp_path, {f"{folder}/more{suffixes[0]}": ""}, status=1)
    assert faults == [f"{folder} has 21 modules; the most is 20"]
