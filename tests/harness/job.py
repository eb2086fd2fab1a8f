"""Remote control of one process of the scriptable job (job.c)."""

import contextlib
import os
import signal
import socket
import struct

from .base import DEADLINE, proc_status, program, ready, wait_until

JOB = "tests/harness/job"
CLONE_NEWPID = 0x20000000


class Process:
    """One that can be signalled without any risk to the next owner of its pid."""

    def __init__(self, host_pid):
        self.host_pid = host_pid
        self.pidfd = os.pidfd_open(host_pid)

    def signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(self.pidfd, number)

    @property
    def alive(self):
        """Whether any thread is left; a zombie is not alive."""
        return not ready([self.pidfd], timeout=0)

    @property
    def stopped(self):
        return proc_status(self.host_pid).get("State", "").startswith("T")

    def stop(self):
        self.signal(signal.SIGSTOP)
        wait_until(lambda: self.stopped, f"{self} to stop")

    @contextlib.contextmanager
    def paused(self):
        self.stop()
        try:
            yield
        finally:
            self.signal(signal.SIGCONT)


class Job(Process):
    """pid is the process as its own namespace sees it, host_pid as the test does."""

    def __init__(self, node, parent=None):
        self.node = node
        self.parent = parent
        self.pid = self.returncode = None
        self._accept()
        super().__init__(self.host_pid)
        node.jobs.add(self)

    def __repr__(self):
        return f"<job {self.pid}>"

    def _accept(self):
        self.connection, _ = self.node.listener.accept()
        self.connection.settimeout(DEADLINE)
        credentials = self.connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        self.host_pid = struct.unpack("iII", credentials)[0]
        self.pid = self.result()

    def start(self, script, *words):
        """Begin a script, which is split at spaces; the further words are taken as they are."""
        words = [*script.split(), *words]
        encoded = (w if isinstance(w, bytes) else os.fsencode(str(w)) for w in words)
        self.connection.send(b"".join(word + b"\0" for word in encoded))

    def result(self):
        """Wait for the script that was begun, and return what its last word gave."""
        packet = self.connection.recv(8)
        if not packet:
            raise ConnectionResetError(f"{self} ended in the middle of its script")
        (value,) = struct.unpack("l", packet)
        if value < 0:
            raise OSError(-value, os.strerror(-value))
        return value

    def do(self, script, *words):
        self.start(script, *words)
        return self.result()

    def fork(self, uid=None, pid=0):
        """A child, as another user or (for root) with a chosen pid."""
        self.do("fork", pid)
        child = Job(self.node, self)
        if uid not in (None, os.geteuid()):
            child.do(f"group 0 user {uid}")
        return child

    def daemonize(self):
        """A grandchild in a session of its own, whose parent is gone."""
        middle = self.fork()
        middle.do("setsid")
        orphan = middle.fork()
        middle.exit()
        orphan.parent = None
        return orphan

    def fork_namespace(self):
        """The first process of a new pid namespace, with its own /proc."""
        outside = self.fork()
        outside.do("unshare", CLONE_NEWPID)
        first = outside.fork()
        first.do("own-proc", "", "ignore", signal.SIGCHLD.value)
        return first

    def exec(self, argv, env):
        """Become another program, with exactly this environment."""
        settings = [word for pair in env.items() for word in ("setenv", *pair)]
        self.start("clearenv", *settings, "exec", *argv)
        with contextlib.suppress(ConnectionResetError):
            assert not self.connection.recv(8), f"cannot run {argv[0]}"

    def set_environment(self, env, executable=None):
        """Exec afresh, so that /proc shows exactly this environment."""
        self.exec([executable or program(JOB), "serve", self.node.listener.getsockname()], env)
        self.connection.close()
        self._accept()

    def wait(self):
        """Wait for the end and have the parent reap it. Returns as subprocess does."""
        assert ready([self.pidfd]), f"{self} is still alive"
        if self.returncode is None and self.parent and self.parent.alive:
            # A keeper has no zombies, and the parent may be dying too.
            with contextlib.suppress(ChildProcessError, ConnectionError):
                self.returncode = os.waitstatus_to_exitcode(self.parent.do("reap", self.pid))
        return self.returncode

    def wait_all(self):
        """Wait until this process, and every one that its scripts started, has ended."""
        with contextlib.suppress(ConnectionResetError):
            while self.connection.recv(8):
                pass

    def exit(self, status=0):
        self.start("exit", status)
        return self.wait()

    def kill(self):
        self.signal(signal.SIGKILL)
        return self.wait()

    def close(self):
        """Hang up, which ends a job that is waiting for a script."""
        self.connection.close()
        os.close(self.pidfd)
        self.node.jobs.remove(self)
