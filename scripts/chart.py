"""Draws docs/performance.svg from the host's tables of targets in docs/performance.md.

With `--refresh` it first reads the output of `make bench`, and rewrites the rows of those tables
that have the same case and baseline.
"""

import html
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gpu_table import read_rows

DOCS = Path(__file__).resolve().parents[1] / "docs"
SECTIONS = re.compile(r"^## Against NIXL\n.*?(?=^## Packing\n)", re.MULTILINE | re.DOTALL)
ROW = re.compile(
    r"^\| ([^|]+) \|[^|]+\| ([^|,]+),[^|]+\| ([\d.]+) \| at (least|most) ([\d.]+)", re.MULTILINE
)
LEFT, UNIT, TOP, STEP, WIDTH = 400, 130, 34, 24, 780


class Case(NamedTuple):
    name: str
    margin: float
    """1 is the target, and more is better."""


def margin_of(ratio: float, bound: str, goal: float) -> float:
    # The page rounds a very small ratio to 0.
    return ratio / goal if bound == "least" else goal / max(ratio, 0.005)


def read_cases(section: str) -> list[Case]:
    return [
        Case(f"{name} / {baseline}", margin_of(float(ratio), bound, float(goal)))
        for name, baseline, ratio, bound, goal in ROW.findall(section)
    ]


def echoed_input() -> Iterator[str]:
    for line in sys.stdin:
        print(line, end="", flush=True)
        yield line


def refresh(section: str) -> str:
    for row in read_rows(echoed_input()):
        old = rf"^\| {re.escape(row.case)} \|[^|]+\| {re.escape(row.baseline)},.*"
        section = re.sub(old, row.markdown(), section, flags=re.MULTILINE)
    return section


def bar(case: Case, top: int) -> str:
    colour = "#2b6cb0" if case.margin >= 1 else "#c05621"
    length = min(case.margin * UNIT, WIDTH - LEFT)
    return (
        f'<text x="{LEFT - 8}" y="{top + 13}" text-anchor="end">{html.escape(case.name)}</text>'
        f'<rect x="{LEFT}" y="{top}" width="{length:.0f}" height="17" fill="{colour}"/>'
    )


def draw(cases: list[Case]) -> str:
    height, target = TOP + STEP * len(cases) + 8, LEFT + UNIT
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        *(bar(case, TOP + STEP * row) for row, case in enumerate(cases)),
        f'<path d="M{target} {TOP - 8}V{height - 6}" stroke="black"/>',
        f'<text x="{target}" y="20" text-anchor="middle">the target</text>',
        f'<text x="{target + UNIT}" y="20" text-anchor="middle">twice as good</text>',
        f'<path d="M{target + UNIT} {TOP - 8}V{height - 6}" stroke="gray" stroke-dasharray="3"/>',
        "</svg>\n",
    ]
    return "\n".join(lines)


def main() -> None:
    page = DOCS / "performance.md"
    if sys.argv[1:] == ["--refresh"]:
        page.write_text(SECTIONS.sub(lambda found: refresh(found[0]), page.read_text()))
    (DOCS / "performance.svg").write_text(draw(read_cases(SECTIONS.findall(page.read_text())[0])))


if __name__ == "__main__":
    main()
