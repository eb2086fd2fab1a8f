"""A real HTCondor pool on our procd, whose jobs the test steers like any other."""

import contextlib
import os
import re
import subprocess
from pathlib import Path

from .base import IN_GUEST, MIB, SOURCE, children_of, condor_directory, program, wait_until
from .job import JOB, Job
from .varlink import VarlinkClient

SLOTS = 48
# Everything takes HTCondor a few of its timers' rounds, and 48 starts keep two cores busy.
POOL_TIMEOUT = 400 if IN_GUEST else 90
RUNNING, COMPLETED, SUSPENDED = 2, 4, 7


def tracking_gids():
    """A range that no account has, and no other run of the tests on this machine."""
    first = 1_000_000_000 + os.getpid() * 2 * SLOTS
    return range(first, first + 2 * SLOTS)


def gid_settings():
    return f"""
        USE_GID_PROCESS_TRACKING = true
        MIN_TRACKING_GID = {tracking_gids()[0]}
        MAX_TRACKING_GID = {tracking_gids()[-1]}
    """


class Pool:
    """It stops when the node is closed, at the latest. With uid it is that user's, like a
    glidein. The suite may be a prefix. The other keywords are the master's environment."""

    def __init__(self, node, suite, config="", slots=SLOTS, uid=None, procd=None, **env):
        self.node = node
        self.user = {} if uid is None else {"user": uid, "group": uid, "extra_groups": []}
        self.env = {
            "CONDOR_POOL_TIMEOUT": str(POOL_TIMEOUT),
            "CONDOR_POOL_MASTER_ENV": " ".join(f"{name}={value}" for name, value in env.items()),
        }
        self.suite = suite
        self.prefix = suite if isinstance(suite, Path) else condor_directory(suite)
        self.directory = node.make_directory(uid)
        self.address = self.directory / "lock/procd_pipe"
        self.socket = self.directory / "lock/procd_pipe.sock"
        (self.directory / "extra.conf").write_text(config)
        self._tool("start", self.prefix, procd or program("procd/procd"), slots)
        node.cleanup.callback(self.stop)
        node.pools.append(self)
        self.master = int((self.directory / "state/master").read_text().split(":")[0])

    def _tool(self, action, *words, text=None):
        result = subprocess.run(
            [SOURCE / "tests/tools/condor-pool", action, self.directory, *map(str, words)],
            env=os.environ | self.env,
            cwd="/",
            input=text,
            capture_output=True,
            text=True,
            timeout=3 * POOL_TIMEOUT,
            **self.user,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result

    def run(self, *words, text=None):
        """One of HTCondor's tools, as the submitting user. Gives its output."""
        return self._tool("run", *words, text=text).stdout

    def stop(self):
        """The tool complains of every process that it has to kill."""
        assert self._tool("stop").stderr == ""

    def log(self, name):
        return (self.directory / "log" / name).read_text(errors="replace")

    def child(self, name):
        """The pid of the master's living child of that name, or None."""
        return next((p for p, found in children_of(self.master).items() if found == name), None)

    def call(self, method, **parameters):
        with VarlinkClient(self.socket) as client:
            return client.call(method, **parameters)

    def server(self):
        """The pid of the procd that answers, if one does."""
        with contextlib.suppress(OSError):
            return self.call("GetStatus")["status"]["pid"]

    def answers(self):
        return self.server() is not None

    def submit(self, count, more=""):
        """Jobs that are all running, in order. Each has its HTCondor name as job_id."""
        description = f"""
            executable = {program(JOB)}
            arguments = serve {self.node.listener.getsockname()}
            environment = "TEST_JOB_ID=$(Cluster).$(Process)"
            transfer_executable = false
            leave_in_queue = JobStatus == {COMPLETED}
            {more}
            queue {count}
        """
        self.run("condor_submit", "-", text=description)
        self.node.listener.settimeout(POOL_TIMEOUT)
        jobs = [Job(self.node) for _ in range(count)]
        for job in jobs:
            environment = Path(f"/proc/{job.host_pid}/environ").read_bytes()
            job.job_id = re.search(rb"TEST_JOB_ID=([\d.]+)", environment)[1].decode()
        jobs.sort(key=lambda job: int(job.job_id.split(".")[1]))
        self.await_status(jobs, RUNNING)
        return jobs

    def attribute(self, jobs, expression):
        """For each of the jobs, its value as text; None once the job has left the queue."""
        lines = self.run("condor_q", "-allusers", "-af:j", expression).splitlines()
        found = dict(line.split(maxsplit=1) for line in lines)
        return [found.get(job.job_id) for job in jobs]

    def await_status(self, jobs, status):
        wanted = [status and str(status)] * len(jobs)
        wait_until(
            lambda: self.attribute(jobs, "JobStatus") == wanted,
            f"job status {status}",
            POOL_TIMEOUT,
        )

    def finish(self, jobs, status=0):
        for job in jobs:
            job.start("exit", status)
        self.await_status(jobs, COMPLETED)

    def remove(self, job):
        self.run("condor_rm", job.job_id)
        self.await_status([job], None)


def check_job_records(pool, procctl):
    """Runs two jobs in a new pool, and checks what procctl says of them then and afterwards."""

    def find(*words):
        return {row["job_id"]: row for row in procctl.json(*words)}

    (job,) = pool.submit(1, "request_memory = 100")
    job.do("alloc 20 burn 100")
    job.daemonize()
    row = wait_until(lambda: find("jobs").get("1.0"), "the job", POOL_TIMEOUT)
    assert len(procctl.json("jobs")) == 1 and row["slot"].startswith("slot")
    assert (row["request_cpus"], row["request_memory_bytes"], row["request_gpus"]) == (
        1,
        100 * MIB,
        0,
    )
    assert row["root_pid"] == job.pid and row["command_line"].startswith(f"{program(JOB)} serve ")
    wait_until(lambda: find("jobs")["1.0"]["processes"] == 2)
    pool.finish([job], status=3)
    pool.run(
        "condor_submit", "-", text="executable = /bin/false\ntransfer_executable = false\nqueue"
    )
    wait_until(lambda: len(find("history", "--failed")) == 2, "both records", POOL_TIMEOUT)
    records = find("history", "--user", row["user"])
    assert {name: record["root_exit_code"] for name, record in records.items()} == {
        "1.0": 3,
        "2.0": 1,
    }
    assert records["1.0"]["leftovers"] == 1 and records["1.0"]["cpu_usec"] >= 100_000
    assert records["2.0"]["command_line"] == "/bin/false"
    assert procctl.json("series", "1.0")
    assert len(procctl.json("history", "--since", "1h")) == 2
