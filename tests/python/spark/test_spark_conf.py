"""barge.spark.conf, which needs no Java."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import barge
import support


def make_jar(path, member="barge/spark/BargeShuffleManager.class"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(member, "")
    return path


@pytest.fixture
def jar(tmp_path):
    return make_jar(tmp_path / "barge-spark.jar")


def test_paths_become_absolute(jar, monkeypatch):
    monkeypatch.chdir(jar.parent)
    settings = barge.spark.conf(socket=["a.sock", Path("/b.sock")], jar=jar.name)
    assert settings["spark.barge.socket"] == f"{jar.parent}/a.sock,/b.sock"
    assert settings["spark.executor.extraClassPath"] == str(jar)
    assert "spark.barge.socket" not in barge.spark.conf(jar=jar)


@pytest.mark.parametrize("socket", ["", [], 7, b"/a", ["/a", None], "/a,b"])
def test_a_bad_socket_is_refused(jar, socket):
    with pytest.raises(barge.InvalidInput, match="`socket`"):
        barge.spark.conf(socket, jar)


def test_a_missing_or_wrong_jar_says_how_to_get_one(tmp_path):
    (tmp_path / "text.jar").write_text("not a zip file")
    make_jar(tmp_path / "other.jar", "Other.class")
    for name in "absent.jar", "text.jar", "other.jar", "":
        with pytest.raises(barge.InvalidInput, match=f"{tmp_path / name}.*`make spark`"):
            barge.spark.conf(jar=tmp_path / name)


@pytest.mark.parametrize("version", ["3.5.1", "4.2.0", "4.30.0", "5.0.0"])
def test_an_untested_pyspark_is_refused(jar, monkeypatch, version):
    monkeypatch.setattr(pytest.importorskip("pyspark"), "__version__", version)
    with pytest.raises(barge.Unsupported, match=f"this is {version}; run: pip install"):
        barge.spark.conf(jar=jar)


@pytest.mark.parametrize(
    "place", ["build/python/barge/spark", "dist", "prefix/share/barge", "nowhere"]
)
def test_the_jar_of_a_wheel_a_checkout_or_an_installed_tree_is_found(tmp_path, monkeypatch, place):
    monkeypatch.setattr(barge.spark, "__file__", f"{tmp_path}/build/python/barge/spark/x.py")
    monkeypatch.setattr(shutil, "which", lambda name: f"{tmp_path}/prefix/bin/{name}")
    jar = make_jar(tmp_path / place / "barge-spark.jar")
    if place == "nowhere":
        with pytest.raises(barge.InvalidInput, match=r"came without barge-spark\.jar.*make spark"):
            barge.spark.conf()
    else:
        assert barge.spark.conf()["spark.driver.extraClassPath"] == str(jar)


def test_the_settings_need_no_pyspark(jar):
    code = """
        import sys, barge
        sys.modules["pyspark"] = None
        print(barge.spark.conf(jar=sys.argv[1])["spark.shuffle.manager"])
    """
    assert support.run_python(code, jar) == "barge.spark.BargeShuffleManager\n"


def test_the_module_prints_a_properties_file(jar):
    command = [sys.executable, "-m", "barge.spark", "--socket=/a b", "--jar"]
    lines = subprocess.check_output([*command, jar], text=True).splitlines()
    assert dict(line.split(" ", 1) for line in lines) == barge.spark.conf("/a b", jar)
    refused = subprocess.run([*command, f"{jar}x"], capture_output=True, text=True)
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
