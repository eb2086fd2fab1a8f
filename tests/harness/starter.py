"""A process that plays HTCondor's starter. It has the name, and the ads in its sandbox."""

import os

from .base import program
from .job import JOB


class Starter:
    """Further keywords are attributes of the job's ad, as they would be written there."""

    def __init__(
        self, daemon, job_id="12.3", owner="alice", slot="slot1_7", uid=None, **attributes
    ):
        self.daemon, self.uid = daemon, uid
        node = daemon.node
        self.sandbox = node.make_directory(uid)
        cluster, process = job_id.split(".")
        ad = {
            "ClusterId": cluster,
            "ProcId": process,
            "Owner": f'"{owner}"',
            "Cmd": '"/bin/job.py"',
        }
        lines = [f"{name} = {value}\n" for name, value in (ad | attributes).items()]
        (self.sandbox / ".job.ad").write_text("".join(lines))
        (self.sandbox / ".machine.ad").write_text(f'Name = "{slot}@node"\nCpus = 1\nMemory = 128\n')
        executable = node.make_directory() / "condor_starter"
        os.link(program(JOB), executable)
        self.process = daemon.master.fork()
        daemon.stock.register(self.process.pid, daemon.master.pid)
        self.process.set_environment(node.env, executable)
        self.process.do("chdir", self.sandbox)
        # With no startd above it, it is known by its name alone.
        daemon.stock.usage(self.process.pid)

    def start_job(self):
        job = self.process.fork(None if self.uid == self.daemon.uid else self.uid)
        self.daemon.stock.register(job.pid, self.process.pid)
        job.set_environment(self.daemon.node.env)
        return job

    def end_job(self, job, status=0):
        job.exit(status)
        self.daemon.stock.usage(job.pid)
        self.daemon.stock.kill(job.pid)
        self.daemon.stock.unregister(job.pid)
