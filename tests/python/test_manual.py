"""The examples of the Python manual run as they are written."""

import re
from pathlib import Path

import pytest

DOCS = Path(__file__).resolve().parents[2] / "docs"
MANUAL = "".join((DOCS / page).read_text() for page in ("python.md", "shuffle.md"))
EXAMPLES = re.findall(r"^```python\n(.*?)^```", MANUAL, re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("number", range(len(EXAMPLES)))
def test_example(number):
    exec(EXAMPLES[number], {})
