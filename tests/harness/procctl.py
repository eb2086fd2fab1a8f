"""procctl as a user runs it: installed beside procd, in a script or in a terminal."""

import itertools
import json
import os
import re
import shlex
import shutil
import subprocess

from .base import DEADLINE, IN_GUEST, need, need_root, program, wait_until
from .job import JOB, Job


class Procctl:
    """Without a daemon it is pointed at a socket that does not exist, so it never searches."""

    def __init__(self, node, daemon=None, uid=None, **env):
        if uid is not None:
            need_root()
        self.node = node
        self.directory = node.make_directory(uid)
        self.runtime = node.make_directory(uid)
        prefix = node.make_directory()
        for folder, name in (("bin", "client/procctl/procctl"), ("sbin", "procd/procd")):
            (prefix / folder).mkdir()
            (prefix / folder).chmod(0o755)
            os.link(program(name), prefix / folder / program(name).name)
        self.path = prefix / "bin/procctl"
        self.env = node.env | {
            "PATH": f"{self.path.parent}:/usr/bin:/bin",
            "LC_ALL": "C.UTF-8",
            "PROCD_SOCKET": str(daemon.socket if daemon else self.directory / "absent.sock"),
            "PROCD_CGROUPS": "yes" if IN_GUEST else "no",
            "XDG_RUNTIME_DIR": str(self.runtime),
        }
        self.env = {name: value for name, value in (self.env | env).items() if value is not None}
        self.user = {} if uid is None else {"user": uid, "group": uid, "extra_groups": []}

    def start(self, *words, **options):
        """In the background, until the end of the test at the latest."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        words = [word if isinstance(word, bytes) else str(word) for word in words]
        timeout = ["--timeout", str(DEADLINE)] if IN_GUEST else []
        process = subprocess.Popen(
            [self.path, *timeout, *words],
            env=self.env,
            cwd=self.directory,
            encoding="utf-8",
            **(pipes | self.user | options),
        )
        self.node.cleanup.enter_context(process)
        self.node.cleanup.callback(process.kill)
        return process

    def __call__(self, *words, status=0, **options):
        """Run it to the end, check its exit status, and return its output."""
        return finish(self.start(*words, **options), status)[0]

    def complaint(self, *words, status):
        """What it says on stderr. It must say nothing on stdout."""
        stdout, stderr = finish(self.start(*words), status)
        assert stdout == ""
        return stderr

    def json(self, *words, status=0):
        return json.loads(self("--json", *words, status=status))

    def run_job(self, *words, **options):
        """Start procctl run. Gives the process, and its command as a job to steer."""
        serve = program(JOB), "serve", self.node.listener.getsockname()
        process = self.start("run", *words, "--", *serve, **options)
        return process, Job(self.node)


def finish(process, status):
    __tracebackhide__ = True
    stdout, stderr = process.communicate(timeout=DEADLINE)
    assert process.returncode == status, f"status {process.returncode}: {stderr or stdout}"
    return stdout, stderr


def register(daemon, name, root=None, **parameters):
    """A new job, or the one given, as a family. It gets the attribute family_id."""
    root = root or daemon.spawn()
    root.family_id = daemon.call("Register", pid=root.pid, name=name, **parameters)["id"]
    return root


class Terminal:
    """An interactive shell in a tmux server of its own."""

    def __init__(self, procctl, width=100, height=24):
        need(shutil.which("tmux"), "needs tmux")
        self.procctl = procctl
        self.socket = procctl.directory / "tmux"
        self._commands = itertools.count()
        shell = shlex.join(["env", "PS1=ready$ ", "HISTFILE=", "bash", "--norc", "--noprofile"])
        self.tmux("new-session", "-d", "-x", width, "-y", height, shell)
        procctl.node.cleanup.callback(self.tmux, "kill-server")
        self.wait_for("ready$")

    def tmux(self, *words):
        return subprocess.run(
            ["tmux", "-u", "-f", os.devnull, "-S", self.socket, *map(str, words)],
            # The user may have no login shell.
            env=self.procctl.env | {"SHELL": "/bin/sh"},
            cwd=self.procctl.directory,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            timeout=DEADLINE,
            check=True,
        ).stdout

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def type(self, line):
        self.press("-l", line)
        self.press("Enter")

    def screen(self, *options):
        return self.tmux("capture-pane", "-p", *options)

    def wait_for(self, wanted):
        """Wait until the screen holds a text, or satisfies a function, and return the screen."""
        __tracebackhide__ = True

        def seen():
            screen = self.screen()
            return (wanted(screen) if callable(wanted) else wanted in screen) and screen

        try:
            return wait_until(seen, f"{wanted!r} on the screen")
        except AssertionError as error:
            raise AssertionError(f"{error}:\n{self.screen()}") from None

    def run(self, line):
        """Run a command on a cleared screen, and return the screen once it has ended."""
        # The number tells this command's end from that of the one before.
        number = next(self._commands)
        self.type(f"clear; {line}; echo status=$?.{number}.")
        return self.wait_for(lambda screen: re.search(rf"status=\d+\.{number}\.", screen))
