"""Turns the output of the GPU benchmarks into the table of docs/performance.md.

It fails if a row is missing or is past its floor. A floor is far short of the target: it is there
to catch a path that has silently turned into a slower one, on any GPU that Barge supports.
"""

import re
import sys
from collections.abc import Iterable
from typing import NamedTuple

LINE = re.compile(
    r" *(?:gpu |python )?(?P<case>\S.*?) +(?P<figure>[\d.]+) (?P<unit>[GM]B/s|k/s|[num]?s|MiB|%)"
    r" +(?P<baseline>\S.*?) +(?P<theirs>[\d.]+) (?P=unit) +ratio +(?P<ratio>[\d.]+)"
    r"(?: +target [<>]= (?P<target>[\d.]+) +(?P<verdict>\w+))?"
    r"(?: +range (?P<range>[\d.]+ to [\d.]+) +scatter (?P<scatter>.+))?"
)

# The first words of each case and its baseline, and its floor: the least ratio of speeds, or the
# greatest of times.
FLOORS = {
    ("pack 1 GiB, 8 int64", "device copy"): 0.7,
    ("pack 1 GiB, 16 nullable", "device copy"): 0.7,
    ("pack 1 GiB, 4 string", "device copy"): 0.6,
    ("pack 1 GiB, 4 views", "device copy"): 0.15,
    ("pack 8 columns by 1,000 rows", "device copy"): 4,
    ("pack 1,000 columns by 1,000 rows", "device copy"): 20,
    ("split 1 GiB, 8 int64, into 256", "device copy"): 0.5,
    ("split 1 GiB, 8 int64, into 4096", "device copy"): 0.2,
    ("split 1 GiB, 4 int64 + 4 string", "device copy"): 0.15,
    ("hash partition 1 GiB, 8 int64, into 8", "device copy"): 0.45,
    ("hash partition 1 GiB, 8 int64, into 256", "device copy"): 0.25,
    ("hash partition 1 GiB, 8 int64, into 1024", "device copy"): 0.12,
    ("hash partition 1 GiB, 8 int64, into 10240", "device copy"): 0.01,
    ("hash partition 1 GiB, 4 int64 + 4 string", "device copy"): 0.12,
    ("hash partition 1 GiB, 16 nullable", "device copy"): 0.12,
    ("send to recv 1 GiB, one allocation", "device copy"): 0.08,
    ("send to recv 1 GiB, eight, daemon packs", "device copy"): 0.06,
    ("send to recv 1 GiB, eight, client packs", "device copy"): 0.08,
    ("send to recv 1 GiB over TCP", "plain socket"): 0.5,
    ("send to recv 1 GiB over TCP", "gloo"): 0.5,
    ("send to recv 1 GiB over TCP", "Arrow Flight"): 2,
    ("training while receiving", "receiving nothing"): 1.25,
}


class Row(NamedTuple):
    case: str
    figure: float
    unit: str
    baseline: str
    theirs: float
    ratio: float
    target: str | None
    verdict: str | None
    range: str | None
    scatter: str | None

    @property
    def is_speed(self) -> bool:
        return self.unit.endswith("/s")

    def is_of(self, words: str, baseline: str) -> bool:
        return self.baseline == baseline and bool(re.match(rf"{re.escape(words)}\b", self.case))

    def quantity(self, number: float) -> str:
        digits = f"{number:,.0f}" if number >= 100 else f"{number:.3g}"
        return f"{digits} {self.unit.replace('us', 'µs')}"

    def markdown(self) -> str:
        goal = f"at {'least' if self.is_speed else 'most'} {self.target}" if self.target else ""
        goal += ", **missed**" if self.verdict == "MISSED" else ""
        baseline = f"{self.baseline}, {self.quantity(self.theirs)}"
        cells = [self.case, self.quantity(self.figure), baseline, f"{self.ratio:.2f}", goal]
        cells += [self.range, self.scatter] if self.range and self.scatter else []
        return "| " + " | ".join(cells) + " |"


def read_rows(lines: Iterable[str]) -> list[Row]:
    return [
        Row(
            found["case"],
            float(found["figure"]),
            found["unit"],
            found["baseline"],
            float(found["theirs"]),
            float(found["ratio"]),
            found["target"],
            found["verdict"],
            found["range"],
            found["scatter"],
        )
        for found in map(LINE.match, lines)
        if found
    ]


def main() -> int:
    rows = read_rows(sys.stdin)
    faults = []
    print("| Case | Barge | Baseline | Ratio | Target |\n|---|---|---|---|---|")
    for (words, baseline), floor in FLOORS.items():
        row = next((row for row in rows if row.is_of(words, baseline)), None)
        if not row:
            faults.append(f"{words}, against {baseline}: it did not run")
            continue
        print(row.markdown())
        if row.ratio < floor if row.is_speed else row.ratio > floor:
            faults.append(f"{row.case}: {row.ratio} of {baseline} is past its floor, {floor}")
    for fault in faults:
        print(f"FAILED {fault}", file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
