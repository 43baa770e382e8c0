"""The manual's examples run as they are written, and its links lead somewhere.

A block marked `python` is a whole program. One marked `py` is a sketch.
"""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
