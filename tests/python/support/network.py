"""Network namespaces that reach nothing but one another."""

import subprocess

import pytest

from support import eventually


class Namespace:
    """It lasts as long as the process that made it."""

    def __init__(self, stack):
        # UCX finds interfaces in /sys, which shows those of the namespace that mounted it.
        script = "mount -t sysfs none /sys && echo made && exec cat"
        command = ["unshare", "--net", "--mount", "sh", "-c", script]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.keeper = stack.enter_context(subprocess.Popen(command, **pipes))
        if not self.keeper.stdout.readline():
            pytest.skip("network namespaces cannot be made here")
        self.prefix = ["nsenter", "--net", "--mount", f"--target={self.keeper.pid}"]

    def ip(self, *commands):
        command = [*self.prefix, "ip", "-batch", "-"]
        return subprocess.check_output(command, input="\n".join(commands), text=True)


class Switch:
    """Nodes in namespaces of their own, joined by a bridge in one more."""

    def __init__(self, stack, count):
        self._hub = Namespace(stack)
        self._hub.ip("link add bridge type bridge", "link set bridge up")
        self.nodes = [Namespace(stack) for _ in range(count)]
        self.hosts = [f"192.0.2.{index + 1}" for index in range(count)]
        for index, (node, host) in enumerate(zip(self.nodes, self.hosts, strict=True)):
            self._hub.ip(
                f"link add port{index} type veth peer wire netns {node.keeper.pid}",
                f"link set port{index} master bridge up",
            )
            node.ip(f"address add {host}/24 dev wire", "link set wire up", "link set lo up")
        eventually(lambda: all("state UP" in node.ip("link show wire") for node in self.nodes))

    def limit(self, index, megabits):
        """Limits what one node sends, and what it receives."""
        bucket = f"root tbf rate {megabits}mbit burst 128kb latency 20ms".split()
        for side, device in (self.nodes[index], "wire"), (self._hub, f"port{index}"):
            subprocess.check_call([*side.prefix, "tc", "qdisc", "replace", "dev", device, *bucket])
