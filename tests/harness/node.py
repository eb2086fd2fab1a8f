"""One test's worker node: a directory, and processes that all end with the test."""

import contextlib
import itertools
import os
import shutil
import socket
import subprocess

from .base import DEADLINE, children_of, need_root, program, short_directory, wait_until
from .daemon import Daemon
from .job import JOB, Job


class Node:
    """Every process descends from the keeper, which adopts orphans and kills them at the end."""

    def __init__(self):
        self.directory = short_directory()
        self.jobs = set()
        self.daemons = []
        self.pools = []
        self.cleanup = contextlib.ExitStack()
        self._serial = itertools.count()
        self._reports = self.make_directory(mode=0o1777)
        options = f"log_path={self._reports}/report:halt_on_error=1:print_stacktrace=1"
        # For any program under test: a sanitizer's report then fails the test.
        self.env = {
            "PATH": os.environ["PATH"],
            "ASAN_OPTIONS": f"{options}:{os.environ.get('ASAN_OPTIONS', '')}",
            "UBSAN_OPTIONS": f"{options}:{os.environ.get('UBSAN_OPTIONS', '')}",
        }
        self.listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.listener.settimeout(DEADLINE)
        self.listener.bind(str(self.directory / "jobs"))
        (self.directory / "jobs").chmod(0o666)
        self.listener.listen()
        self._keeper_process = subprocess.Popen(
            [program(JOB), "serve", self.listener.getsockname()],
            stdin=subprocess.DEVNULL,
            cwd=self.directory,
            env={},
            start_new_session=True,
        )
        self.keeper = Job(self)
        self.keeper.do("keep")

    def make_directory(self, uid=None, mode=0o755):
        path = self.directory / str(next(self._serial))
        path.mkdir()
        path.chmod(mode)
        if uid is not None:
            os.chown(path, uid, -1)
        return path

    def spawn(self, uid=None):
        """A job that descends from no master. Its parent waits for it when asked."""
        if uid not in (None, os.geteuid()):
            need_root()
        return self.keeper.fork().fork(uid)

    def daemon(self, *arguments, **options):
        """A daemon that is not started yet; Daemon has the options."""
        daemon = Daemon(self, *arguments, **options)
        self.daemons.append(daemon)
        return daemon

    def start(self, *arguments, **options):
        return self.daemon(*arguments, **options).start()

    def _check_helpers_end(self):
        def helpers():
            return [n for n in children_of(self.keeper.pid).values() if n.startswith("procd")]

        wait_until(lambda: not helpers(), f"{helpers()} to end with the daemon")

    def _check_reports(self):
        reports = [path.read_text() for path in self._reports.iterdir()]
        assert not reports, "\n".join(reports)

    def _sweep(self):
        for job in list(self.jobs):
            job.close()
        self.listener.close()
        assert self._keeper_process.wait(DEADLINE) == 0

    def close(self):
        # These run from the last to the first, even if some fail.
        with contextlib.ExitStack() as steps:
            steps.callback(shutil.rmtree, self.directory)
            steps.callback(self._check_reports)
            steps.callback(self._sweep)
            steps.callback(self._check_helpers_end)
            for daemon in self.daemons:
                steps.callback(daemon.close)
            steps.callback(self.cleanup.close)
