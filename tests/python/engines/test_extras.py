"""An engine that is not installed is named with the extra that brings it."""

import pytest

import support


@pytest.mark.parametrize("extra", ["ray", "torch"])
def test_a_missing_engine_names_its_extra(extra):
    code = """
        import sys, barge
        sys.modules[sys.argv[1]] = None
        try:
            getattr(barge, sys.argv[1])
        except ImportError as error:
            print(error)
    """
    assert f"pip install 'barge-tables[{extra}]'" in support.run_python(code, extra)
