"""The released Barge and this build, side by side. `make test-compat` runs these tests."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import service
from support.programs import ROOT, environment


@dataclass(frozen=True)
class Version:
    source: Path
    build: Path

    def program(self, name):
        return self.build / "bin" / name

    def python(self, *arguments, cwd=None, **variables):
        """What Python prints when `barge` is this version's package. It must end well."""
        search = [self.build / "python", ROOT / "tests/python", Path(__file__).parent]
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=cwd,
            env=environment(PYTHONPATH=os.pathsep.join(map(str, search)), **variables),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def call(self, function, *arguments):
        """Calls a function of this folder with this version's package. Arguments become text."""
        code = f"""if True:
            import sys, barge, {function.__module__} as module
            assert barge.__file__.startswith({str(self.build / "python")!r}), barge.__file__
            module.{function.__name__}(*sys.argv[1:])
        """
        return self.python("-c", code, *arguments)


@pytest.fixture(scope="session")
def old():
    folder = Path(os.environ.get("RELEASED", "/nonexistent"))
    if not (folder / "built").exists():
        pytest.skip("the released commit is not built; `make test-compat` needs its git history")
    return Version(folder, folder / "build")


@pytest.fixture(scope="session")
def new():
    return Version(ROOT, Path(os.environ["BUILD"]))


@pytest.fixture
def version(old, new):
    """version("old") or version("new")."""
    return {"old": old, "new": new}.__getitem__


@pytest.fixture
def daemons(version, site):
    """daemons("old", "new", **settings) starts one daemon of each version named, all peers."""

    def start(*names, **settings):
        settings = {"test_device": "yes", "gpu_memory": "64M"} | settings
        started = [site.one(program=version(name).program("barged"), **settings) for name in names]
        return service.link(*started)

    return start
