"""The daemon harness notices what other tests count on it to notice."""

import os
import signal

import pytest

from support import eventually
from support.service import IS_SANITIZED, Site


def test_a_crash_that_the_test_did_not_see_fails_it() -> None:
    with pytest.raises(AssertionError), Site() as site:
        os.kill(site.one().pid, signal.SIGKILL)


@pytest.mark.skipif(not IS_SANITIZED, reason="it is for `make test-sanitized`")
def test_a_sanitizers_report_fails_the_test() -> None:
    with pytest.raises(AssertionError, match="AddressSanitizer: SEGV"), Site() as site:
        daemon = site.one()
        os.kill(daemon.pid, signal.SIGSEGV)
        eventually(lambda: daemon.process.poll() is not None)
