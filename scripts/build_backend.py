"""The build backend for pip (PEP 517). Make builds the parts, and this file wraps them.

As a script, it wraps what `make wheel-parts` has built: build_backend.py BUILD FOLDER.
"""

import base64
import hashlib
import io
import os
import platform
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
STEM = f"{PROJECT['name'].replace('-', '_')}-{PROJECT['version']}"
TAG = f"cp311-abi3-linux_{platform.machine()}"
PROGRAMS = "barge_programs"
SOURCES = "Makefile README.md pyproject.toml conf docs include kernels scripts src tests"


def _metadata() -> bytes:
    lines = [
        "Metadata-Version: 2.2",
        f"Name: {PROJECT['name']}",
        f"Version: {PROJECT['version']}",
        f"Summary: {PROJECT['description']}",
        f"Requires-Python: {PROJECT['requires-python']}",
        *(f"Requires-Dist: {requirement}" for requirement in PROJECT["dependencies"]),
    ]
    for extra, requirements in PROJECT["optional-dependencies"].items():
        lines.append(f"Provides-Extra: {extra}")
        lines += [f'Requires-Dist: {each}; extra == "{extra}"' for each in requirements]
    return "\n".join([*lines, ""]).encode()


def _files_below(top: Path) -> list[Path]:
    paths = [top] if top.is_file() else sorted(top.rglob("*"))
    return [path for path in paths if path.is_file() and "__pycache__" not in path.parts]


def _make(target: str) -> Path:
    # pip's isolation would hide pip itself, which the set-up of dependencies may need.
    hidden = ("PYTHONPATH", "PYTHONNOUSERSITE", "MAKEFLAGS", "MAKELEVEL", "BUILD", "SANITIZE")
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    command = ["make", target, f"PYTHON={sys.executable}"]
    subprocess.run(command, cwd=ROOT, env=environment, check=True)
    return ROOT / "build"


def _named_files(top: Path, package: str) -> dict[str, bytes]:
    return {str(path.relative_to(top)): path.read_bytes() for path in _files_below(top / package)}


def _package_files(build: Path) -> dict[str, bytes]:
    commands = "".join(f"{name} = {call}\n" for name, call in PROJECT["scripts"].items())
    files = {f"{STEM}.dist-info/entry_points.txt": f"[console_scripts]\n{commands}".encode()}
    for package in "barge", PROGRAMS:
        files |= _named_files(ROOT / "src/python", package)
        files |= _named_files(build / "stage/wheel", package)
    return files


def _record_line(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"


def _write_wheel(files: dict[str, bytes], folder: str) -> str:
    info = f"{STEM}.dist-info"
    about = f"Wheel-Version: 1.0\nGenerator: barge\nRoot-Is-Purelib: false\nTag: {TAG}\n"
    files = files | {f"{info}/METADATA": _metadata(), f"{info}/WHEEL": about.encode()}
    record = "".join(_record_line(*file) for file in files.items()) + f"{info}/RECORD,,\n"
    files[f"{info}/RECORD"] = record.encode()
    path = Path(folder, f"{STEM}-{TAG}.whl")
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as wheel:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            is_program = name.startswith(f"{PROGRAMS}/bin/")
            entry.external_attr = (0o100755 if is_program else 0o100644) << 16
            wheel.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return path.name


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    return _write_wheel(_package_files(_make("wheel-parts")), wheel_directory)


def build_editable(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    """Points at build/python, which `make python` brings up to date."""
    package = _make("python") / "python"
    return _write_wheel({"barge.pth": f"{package}\n".encode()}, wheel_directory)


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    path = Path(sdist_directory, f"{STEM}.tar.gz")
    with tarfile.open(path, "w:gz") as archive:
        for top in SOURCES.split():
            for file in _files_below(ROOT / top):
                archive.add(file, f"{STEM}/{file.relative_to(ROOT)}")
        entry = tarfile.TarInfo(f"{STEM}/PKG-INFO")
        entry.size = len(_metadata())
        archive.addfile(entry, io.BytesIO(_metadata()))
    return path.name


if __name__ == "__main__":
    built, destination = sys.argv[1:]
    print(Path(destination, _write_wheel(_package_files(Path(built)), destination)))
