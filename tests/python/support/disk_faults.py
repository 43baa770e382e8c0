"""Daemons whose syncs fail, wait or kill them, through tests/support/disk_faults."""

import os
from pathlib import Path


class DiskFaults:
    """Call it on a daemon that has not started, or before a restart."""

    def __init__(self, daemon):
        self._word = daemon.file.with_suffix(".fault")
        self._log = Path(f"{self._word}.struck")
        self._log.touch()
        daemon.variables |= {
            "LD_PRELOAD": str(Path(os.environ["BUILD"], "tests/disk_faults.so")),
            "ASAN_OPTIONS": daemon.variables.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
            "DISK_FAULT": str(self._word),
        }

    def set(self, word):
        """Either "fail", "hold" or "kill"; or "" for none."""
        draft = self._word.with_suffix(".draft")
        draft.write_text(word)
        draft.replace(self._word)

    @property
    def strikes(self):
        return len(self._log.read_text().split())
