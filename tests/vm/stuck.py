"""A file server that has died, and the processes that hang on it (stuck.c)."""

import functools
import subprocess
from pathlib import Path

from harness import program, wait_until

STUCK = "tests/vm/stuck"
# The file that blocks in each scene, and that the stock daemon reads.
SCENES = {"mmap": "environ", "exec": "stat"}


def waits_for_lock(pid):
    # On Linux 5.10, wchan is always 0.
    stack = Path(f"/proc/{pid}/stack").read_text()
    return "__access_remote_vm" in stack or "do_task_stat" in stack


class DeadServer:
    def __init__(self, node):
        self.node = node
        self.file = node.make_directory() / "file"
        self.file.touch()
        self.server = node.spawn()
        self.server.exec([program(STUCK), "serve", self.file], {})
        wait_until(lambda: str(self.file) in Path("/proc/mounts").read_text(), "the mount")
        node.cleanup.callback(subprocess.run, ["umount", "--lazy", self.file], check=True)
        node.cleanup.callback(self.release)

    def hang(self, scene, *jobs, env=None):
        """Turn the jobs into victims, and return once a reader of their files hangs too."""
        for job in jobs:
            # An empty environment is read without the lock.
            job.exec([program(STUCK), scene, self.file], env or {"ANY": "thing"})
        for job in jobs:
            path = f"/proc/{job.host_pid}/{SCENES[scene]}"
            wait_until(functools.partial(self._blocks, path), "the hang")

    def _blocks(self, path):
        reader = self.node.spawn()
        reader.start("read", path, "exit", 0)
        wait_until(lambda: not reader.alive or waits_for_lock(reader.pid))
        # A passing wait for the lock is no hang.
        reader.parent.do("sleep 50")
        blocked = reader.alive and waits_for_lock(reader.pid)
        reader.kill()
        return blocked

    def release(self):
        self.server.kill()
