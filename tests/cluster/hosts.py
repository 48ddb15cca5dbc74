"""Hosts that are namespaces, on a network of their own.

No namespace has a name, so the kernel removes each with its last process, however the tests end.
"""

import contextlib
import ctypes
import os
import shlex
import subprocess
import time

from ranks import plain_environment

CLONE_NEWNET = 0x40000000
GATEWAY = "10.77.0.254"  # The tests' own address on the bridge.
ADDRESSES = {name: f"10.77.0.{i}" for i, name in enumerate(["n08", "n09", "n10", "n11", "head"], 1)}
PATIENCE_SECONDS = 180
# The ranks must join within this. Raise it on a busy machine, or if each has to import torch.
IMPATIENT = f"--rank-timeout={os.getenv('RANK_TIMEOUT', '10')}"


def ip(*lines):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(lines), text=True, check=True)


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.1)


@contextlib.contextmanager
def private_network():
    """Moves this thread, and all that it starts, to a network with one bridge and no way out."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as outside:
        if libc.unshare(CLONE_NEWNET) != 0:
            raise OSError(ctypes.get_errno(), "cannot make a network namespace; run as root")
        try:
            # A bridge would otherwise change its MAC address as hosts come and go.
            ip("link add name bridge0 address 02:00:00:00:00:01 type bridge")
            ip(f"address add {GATEWAY}/24 dev bridge0", "link set bridge0 up", "link set lo up")
            yield
        finally:
            libc.setns(outside.fileno(), CLONE_NEWNET)


class Process:
    def __init__(self, command, log, variables):
        self.log = log
        with log.open("w") as file:
            self.popen = subprocess.Popen(
                command,
                env=plain_environment() | variables,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
            )

    def wait(self, status=0):
        """What it printed, once it has ended with that status."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(PATIENCE_SECONDS)
        assert self.popen.returncode == status, self.log.read_text()
        return self.log.read_text()


class Host:
    """A context, whose end kills all that runs on the host.

    Commands run in `scratch`, which is the same path on every host, and another folder on each.
    The tests see it as `disk`.
    """

    def __init__(self, name, folder):
        self.name, self.address = name, ADDRESSES[name]
        self.scratch, self.disk = folder / "scratch", folder / name
        self.processes = []

    def __enter__(self):
        self.scratch.mkdir(exist_ok=True)
        self.disk.mkdir()
        # As on Debian, a host's own name leads to loopback.
        names = ADDRESSES | {self.name: "127.0.1.1", "localhost": "127.0.0.1"}
        (self.disk / "hosts").write_text("".join(f"{a} {name}\n" for name, a in names.items()))
        (self.disk / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        boot = f"""
            hostname {self.name}
            mount --bind hosts /etc/hosts
            mount --bind nsswitch.conf /etc/nsswitch.conf
            mount --bind . {shlex.quote(str(self.scratch))}
            mount -t tmpfs tmpfs /run
            echo up
            cat; exit"""
        namespaces = ["--net", "--uts", "--ipc", "--pid", "--mount-proc"]
        self.init = subprocess.Popen(
            ["unshare", *namespaces, "--kill-child", "sh", "-ec", boot],
            cwd=self.disk,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.port = f"port{self.init.pid}"
        try:
            assert self.init.stdout.readline() == b"up\n", f"{self.name} did not start"
            mac = f"02:00:00:00:01:0{self.address[-1]}"
            ip(
                f"link add name {self.port} type veth peer name eth0 address {mac}"
                f" netns {self.init.pid}",
                f"link set {self.port} master bridge0 up",
            )
            self.run(f"ip address add {self.address}/24 dev eth0")
            self.run("ip link set eth0 up && ip link set lo up")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.init.communicate()
        # Unanswered connections keep a namespace alive, where it would answer for the next host.
        subprocess.run(["ip", "link", "delete", self.port], capture_output=True, check=False)
        for process in self.processes:
            process.popen.wait()

    def start(self, script, **variables):
        target = self.init.pid
        command = ["nsenter", f"--target={target}", "--net", "--uts", "--ipc", "--mount"]
        command += [f"--pid=/proc/{target}/ns/pid_for_children"]
        command += ["env", f"--chdir={self.scratch}", "sh", "-c", script]
        log = self.disk / f"{len(self.processes)}.log"
        self.processes.append(
            Process(command, log, {"TMPDIR": os.fspath(self.scratch)} | variables)
        )
        return self.processes[-1]

    def run(self, script, status=0, **variables):
        return self.start(script, **variables).wait(status)

    def cut_off(self):
        """Pulls the cable at the bridge's end, so nobody is told that a connection has ended."""
        ip(f"link set {self.port} down")

    def reconnect(self):
        ip(f"link set {self.port} up")


@contextlib.contextmanager
def running_hosts(folder):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Host(name, folder)) for name in ADDRESSES]
