"""procctl run with limits, on a daemon that is there and on a private one."""

import json
import os

import pytest

from harness import BUILD, MIB, children_of, program, wait_until
from harness.job import JOB, Job
from vm import cgroups
from vm.cgroups import LAYOUT, every_user

pytestmark = cgroups.every_layout
HAS_V1 = "#define HAVE_LIBCGROUP 1" in (BUILD / "config.h").read_text()


@every_user
@pytest.mark.parametrize("private", [True, False], ids=["private", "shared"])
def test_run_explains_an_oom_kill(site, private):
    before = cgroups.all_cgroups()
    if not private:
        site.start()
    limits = ("--memory", "32M", "--cpus", "1.5", "--pids", "500")
    status, said = site.procctl("run", *limits, "--", program(JOB), "alloc", 100)
    assert status == 128 + 9
    explanation = said[said.index("ran out of memory") :]
    for fact in ("32", "limit", "peak", "job"):
        assert fact in explanation, said
    if private:
        assert cgroups.all_cgroups() == before
        if site.uid:
            assert (cgroups.directory(site.home) / "cgroup.subtree_control").read_text() == ""


@every_user
def test_run_within_run_stays_under_the_outer_limit(site):
    inner = (program("client/procctl/procctl"), "run", "--memory", "1G", "--", program(JOB))
    report = site.node.make_directory(site.uid) / "report"
    status, said = site.procctl(
        "run", "--memory", "48M", "--report", report, "--", *inner, "alloc", 100
    )
    assert status == 128 + 9, said
    assert json.loads(report.read_text())["memory_peak_bytes"] <= 48 * MIB


@pytest.mark.layouts("v2")
def test_run_reshapes_a_cgroup_only_if_it_is_alone_there(site):
    scope = cgroups.make("/run.scope")
    shell = site.spawn()
    cgroups.move(shell, scope)
    status, said = site.procctl("run", "--memory", "64M", "--", "/bin/true", parent=shell)
    assert status != 0
    assert "holds other processes" in said
    assert cgroups.cgroup_of(shell) == scope

    cgroups.move(shell, "/")
    enter = f'echo $$ >{cgroups.directory(scope)}/cgroup.procs; exec "$@"'
    command = (program("client/procctl/procctl"), "run", "--memory", "64M", "--", "/bin/true")
    job = shell.fork()
    job.exec(["/bin/sh", "-c", enter, "sh", *command], {"PATH": program("procd/procd").parent})
    assert job.wait() == 0
    cgroups.move(shell, scope)


def test_the_next_run_clears_up_after_a_private_daemon_that_was_killed(site):
    before = cgroups.all_cgroups()
    run = site.start_procctl("run", "--", program(JOB), "serve", site.node.listener.getsockname())
    job = Job(site.node)
    (daemon,) = (pid for pid, name in children_of(run.pid).items() if name == "procd")
    os.kill(daemon, 9)
    assert cgroups.all_cgroups() != before
    job.exit()
    run.wait()
    wait_until(lambda: not os.path.exists(f"/proc/{daemon}"))
    assert site.procctl("run", "--", "/bin/true")[0] == 0
    assert cgroups.all_cgroups() == before


def test_the_cgroups_of_a_jobs_own_daemon_go_with_the_job(site):
    daemon = site.start()
    root = site.register()
    site.daemon = None
    serve = (program(JOB), "serve", site.node.listener.getsockname())
    site.start_procctl("run", "--", *serve, parent=root)
    job = Job(site.node)
    wait_until(lambda: cgroups.cgroup_of(job).count("/family-") == 2, "the inner cgroup")
    assert cgroups.cgroup_of(job).startswith(root.cgroup)
    daemon.call("Kill", id=root.id)
    daemon.call("Unregister", id=root.id)
    wait_until(lambda: cgroups.is_gone(root.cgroup))


def test_what_the_build_supports(site):
    """It holds for a build without libcgroup too."""
    daemon = site.start()
    job, supported = site.spawn(), HAS_V1 or LAYOUT != "v1"
    daemon.call("Register", pid=job.pid)
    wait_until(lambda: (daemon.family(job)["tracking"] == "cgroup") == supported)
    status, said = site.procctl("run", "--memory", "64M", "--pids", "9", "--", "/bin/true")
    assert (status == 0) == (HAS_V1 or LAYOUT == "v2"), said
    assert ("libcgroup" in said) == (status != 0)
    assert ("libcgroup" in site.procctl("doctor")[1]) == (status != 0)
