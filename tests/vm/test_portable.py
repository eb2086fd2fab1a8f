"""The relocatable tarball, in a root file system that has glibc 2.28 and little else."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import condor_directory, wait_until
from harness.base import BUILD
from harness.pool import POOL_TIMEOUT, Pool
from vm.machine import mount

pytestmark = pytest.mark.kernels("portable")
USER = 1
SYSROOT = Path(os.environ["PROCD_TEST_CACHE"]) / "el8/x86_64-conda-linux-gnu/sysroot"
GLIBC = r"ld-linux-x86-64|lib(c|m|dl|rt|pthread|resolv|nss_files)"
OPENSSL_MODULES = "/usr/lib/x86_64-linux-gnu/ossl-modules"
JOB = "executable = /bin/sh\narguments = \"-c '(sleep 600 &); sleep 5; exit 3'\"\n"


def make_root(node, condor):
    root = Path("/var/tmp/root")
    for folder in ("bin", "etc", "lib64", "proc", "dev", "tmp", condor.relative_to("/")):
        (root / folder).mkdir(parents=True)
    for library in (SYSROOT / "lib64").iterdir():
        if re.fullmatch(rf"({GLIBC})\.so\.\d", library.name):
            shutil.copy(library, root / "lib64")
    for name in ("sh", "sleep", "rm"):
        shutil.copy(shutil.which("busybox"), root / "bin" / name)
    # HTCondor's own libraries come with it, but for this one.
    shutil.copytree(OPENSSL_MODULES, f"{root}{OPENSSL_MODULES}")
    for name in ("passwd", "group"):
        shutil.copy(f"/etc/{name}", root / "etc")
    for folder in ("/proc", "/dev", "/tmp", condor):
        mount(node, "--bind", folder, f"{root}{folder}")
    return root


def test_a_pool_runs_from_the_tarball(node):
    condor = condor_directory("forky")
    (tarball,) = (BUILD / "portable").glob("procd-*.tar.gz")
    folder = node.make_directory(USER)
    subprocess.run(["tar", "-xf", tarball, "-C", folder, "--strip-components=1"], check=True)
    enter = ["unshare", "--map-current-user", f"--root={make_root(node, condor)}"]

    # Only the master and what it starts are inside. Its tools reach it from outside.
    prefix = node.make_directory()
    for name in ("bin", "libexec"):
        (prefix / name).symlink_to(condor / name)
    (prefix / "sbin").mkdir()
    adapter = folder / "lib/procd/libprocd-condor.so"
    inside = f"LD_PRELOAD={adapter} exec {condor}/sbin/condor_master -f"
    (prefix / "sbin/condor_master").write_text(
        f"#!/bin/sh\nexec {' '.join(enter)} /bin/sh -c '{inside}'"
    )
    (prefix / "sbin/condor_master").chmod(0o755)
    pool = Pool(
        node, prefix, f"RELEASE_DIR = {condor}", slots=1, uid=USER, procd=folder / "sbin/procd"
    )

    def procctl(*words):
        command = [*enter, folder / "bin/procctl", "-s", pool.socket, "-t", "120", *words]
        return subprocess.check_output(command, text=True, user=USER, group=USER)

    pool.run("condor_submit", "-", text=JOB + "transfer_executable = false\nqueue")
    wait_until(lambda: "1.0" in procctl("history", "--failed"), "the job's record", POOL_TIMEOUT)
    assert procctl("history", "--failed", "-Ho", "exit-code", "--raw") == "3\n"
    wait_until(lambda: "sleep" not in subprocess.getoutput("ps -eo comm"), "the orphan to die")
    status = pool.call("GetStatus")["status"]
    features = {feature["name"]: feature["state"] for feature in status["features"]}
    assert (features["adapter"], features["history"], status["uid"]) == ("ok", "ok", USER)
    maps = Path(f"/proc/{status['server_pid']}/maps").read_text()
    assert "/var/tmp/root/lib64/libc.so.6" in maps and f"{folder}/lib/libsqlite3" in maps
