"""The shipped units under a real systemd. It is root's user manager, as pid 1 is taken."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import MIB, NOBODY, SOURCE, VarlinkClient, need, program, wait_until
from harness.adapter import ADAPTER

SYSTEMD = Path("/lib/systemd/systemd")
CGROUP = Path("/sys/fs/cgroup/manager")
SOCKET = Path("/run/procd/procd.sock")
ENV = {
    "PATH": "/usr/bin:/bin",
    "XDG_RUNTIME_DIR": "/run",
    "SYSTEMD_LOG_TARGET": "console",
    "XDG_CONFIG_HOME": "/var/tmp",
    "XDG_STATE_HOME": "/var/tmp",
}


def systemctl(*words):
    command = ["systemctl", "--user", *words]
    return subprocess.run(command, env=ENV, stdout=subprocess.PIPE, text=True, check=True).stdout


def call(method, uid=None, **parameters):
    with VarlinkClient(SOCKET, uid) as client:
        return client.call(method, **parameters)


def working_features():
    features = call("GetStatus")["status"]["features"]
    return {feature["name"] for feature in features if feature["state"] == "ok"}


def write_units(folder):
    drop_in = (SOURCE / "packaging/systemd/condor.service.d/procd-adapter.conf").read_text()
    (folder / "condor.service.d").mkdir()
    # The guest's /etc is read-only.
    (folder / "condor.service.d/adapter.conf").write_text(drop_in.replace("/etc/", "/run/"))
    (folder / "condor.service").write_text(
        "[Service]\nType=oneshot\nExecStart=cp /proc/self/maps /run\n"
    )
    for unit in (SOURCE / "packaging/systemd").glob("procd*"):
        text = unit.read_text().replace("@sbindir@", str(program("procd/procd").parent))
        text = text.replace("@bindir@", str(program("client/procctl/procctl").parent))
        text = text.replace("/system.slice/", f"/{CGROUP.name}/system.slice/")
        (folder / unit.name.removesuffix(".in")).write_text(text)
    for target in ("basic", "sockets", "timers", "shutdown"):
        (folder / f"{target}.target").write_text("[Unit]\n")
    (folder / "default.target").write_text("[Unit]\nWants=procd.socket\n")
    (folder / "service.d").mkdir()
    (folder / "service.d/log.conf").write_text(f"[Service]\nStandardOutput=append:{folder}/log\n")


@pytest.fixture
def manager(node):
    need(SYSTEMD.exists(), "needs systemd")
    units = node.make_directory()
    write_units(units)
    (units / "log").touch()
    Path("/run/systemd/system").mkdir(parents=True)
    CGROUP.mkdir()
    process = subprocess.Popen(
        [SYSTEMD, "--user"],
        env=ENV | {"SYSTEMD_UNIT_PATH": str(units), "SYSTEMD_GENERATOR_PATH": str(units / "none")},
        preexec_fn=lambda: (CGROUP / "cgroup.procs").write_text("0"),
    )
    try:
        wait_until(SOCKET.exists, "the socket unit")
        yield units
    finally:
        (CGROUP / "cgroup.kill").write_text("1")
        process.wait()
        print((units / "log").read_text(), file=sys.stderr)
        wait_until(lambda: "populated 0" in (CGROUP / "cgroup.events").read_text())
        for path, _, _ in os.walk(CGROUP, topdown=False):
            os.rmdir(path)
        shutil.rmtree("/run/systemd")
        shutil.rmtree(SOCKET.parent, ignore_errors=True)


def test_the_service_has_all_kernel_help_and_keeps_jobs_across_restarts(node, manager):
    status = call("GetStatus")["status"]
    assert systemctl("show", "--value", "-p", "MainPID", "procd") == f"{status['pid']}\n"
    wait_until(lambda: {"events", "taskstats", "cgroup", "state", "history"} <= working_features())

    job = node.spawn(NOBODY)
    family = call("Register", NOBODY, pid=job.pid, limits={"memory_bytes": 64 * MIB})["id"]
    orphan = job.daemonize()

    def check_kept():
        found = call("Get", id=family)["family"]
        assert (found["tracking"], found["usage"]["processes"]) == ("cgroup", 2)
        assert "procd-jobs.service" in found["cgroup"]
        assert found["limits"]["memory_bytes"] == 64 * MIB

    check_kept()
    systemctl("restart", "procd")
    restarted = call("GetStatus")["status"]["pid"]
    assert restarted != status["pid"]
    check_kept()

    server = call("GetStatus")["status"]["server_pid"]
    systemctl("reload", "procd")
    status = call("GetStatus")["status"]
    assert (status["pid"], status["upgrades"]) == (restarted, 1) and status["server_pid"] != server
    check_kept()

    os.kill(restarted, signal.SIGSTOP)
    wait_until(lambda: systemctl("show", "--value", "-p", "NRestarts", "procd") == "1\n")
    check_kept()

    call("Kill", id=family)
    wait_until(lambda: not job.alive and not orphan.alive, "the job to die")
    wait_until(Path("/var/tmp/procd/history.db").exists)


def test_the_timer_writes_the_metrics(node, manager):
    path = node.make_directory() / "procd.prom"
    (manager / "procd-metrics.service.d").mkdir()
    (manager / "procd-metrics.service.d/file.conf").write_text(
        f"[Service]\nEnvironment=METRICS_FILE={path}\n"
    )
    systemctl("daemon-reload")
    systemctl("start", "procd-metrics.timer")
    wait_until(path.exists)
    assert "procd_node_jobs 0\n" in path.read_text()


def test_one_link_loads_the_adapter_into_htcondors_service(node, manager):
    def is_loaded():
        Path("/run/maps").unlink(missing_ok=True)
        systemctl("start", "condor")
        return "libprocd-condor" in Path("/run/maps").read_text()

    settings = node.make_directory() / "adapter.env"
    template = (SOURCE / "packaging/adapter.env.in").read_text()
    settings.write_text(template.replace("@pkglibdir@", str(program(ADAPTER).parent)))
    assert not is_loaded()
    link = Path("/run/procd-adapter.env")
    link.symlink_to(settings)
    node.cleanup.callback(link.unlink)
    assert is_loaded()
