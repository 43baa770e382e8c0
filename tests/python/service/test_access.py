"""Who may use the local socket, and what a daemon needs before it listens."""

import os

import pytest

import barge
from support.service import forked, numbered, take_all

STRANGER, GROUP = 54321, 54322


def admits(daemon, groups=()):
    """Whether another user, in these groups, can send a table."""

    def attempt():
        os.setgroups(groups)
        os.setgid(STRANGER)
        os.setuid(STRANGER)
        try:
            daemon.connect().send(numbered(1), "t")
        except barge.DaemonUnavailable as error:
            os._exit(3 if "socket_mode" in str(error) else 4)

    with forked(attempt) as child:
        child.join(20)
    assert child.exitcode in (0, 3)
    assert take_all(daemon.connect(), "t") == ([] if child.exitcode else [1])
    return child.exitcode == 0


@pytest.fixture
def open_site(site):
    if os.geteuid() != 0:
        pytest.skip("only root can act as other users")
    site.folder.chmod(0o755)
    return site


def test_by_default_only_the_daemons_user_gets_in(open_site):
    daemon = open_site.one()
    assert os.stat(daemon.socket).st_mode & 0o777 == 0o600
    assert not admits(daemon)
    # Credentials are checked too, so a socket that was opened up by mistake admits nobody new.
    os.chmod(daemon.socket, 0o666)
    assert not admits(daemon)
    assert f"user {STRANGER} may not" in daemon.log()


def test_a_group_can_be_let_in(open_site):
    daemon = open_site.one(socket_mode="0660", socket_group=GROUP)
    assert admits(daemon, [GROUP])
    assert not admits(daemon)
    os.chmod(daemon.socket, 0o666)
    assert not admits(daemon)


def test_everyone_can_be_let_in(open_site):
    assert admits(open_site.one(socket_mode="0666"))


def test_a_key_that_others_can_read_is_refused(site):
    site.key_file.chmod(0o644)
    daemon = site.add()
    daemon.spawn()
    assert daemon.process.wait(20) == 1
    assert "chmod" in daemon.log()
    assert not os.path.exists(daemon.socket)
