"""Boots one guest for each cgroup layout, and runs the other tests of this folder in it."""

import shutil
import subprocess

import pytest

from harness import SOURCE, need


@pytest.mark.parametrize("name", ["v2", "v1", "hybrid"])
def test_guest(name):
    for tool in ("qemu-system-x86_64", "busybox", "apt-get"):
        need(shutil.which(tool), f"needs {tool}")
    guest = subprocess.run([SOURCE / "tests/vm/run", name, "-v", "--durations=10"])
    assert guest.returncode == 0
