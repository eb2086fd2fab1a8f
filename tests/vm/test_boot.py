"""Boots one guest for each cgroup layout and each other kernel, to run the rest of this folder."""

import shutil
import subprocess

import pytest

from harness import SOURCE, need


@pytest.mark.parametrize("name", ["v2", "v1", "hybrid", "5.10", "6.12"])
def test_guest(name):
    for tool in ("qemu-system-x86_64", "busybox", "apt-get"):
        need(shutil.which(tool), f"needs {tool}")
    guest = subprocess.run([SOURCE / "tests/vm/run", name, "-v", "--durations=10"])
    assert guest.returncode == 0
