"""The guest's accounts and mounts."""

import contextlib
import pwd
import subprocess

from harness import NOBODY

ACCOUNT = pwd.getpwuid(NOBODY).pw_name


def mount(node, *arguments):
    subprocess.run(["mount", *arguments], check=True)
    node.cleanup.callback(subprocess.run, ["umount", "--lazy", arguments[-1]], check=True)


def fill(directory):
    with contextlib.suppress(OSError), open(directory / "filler", "wb", buffering=0) as filler:
        for _ in range(10000):
            filler.write(bytes(4096))
