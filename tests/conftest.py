"""Fixtures and rules for every system test."""

import os
import resource
from pathlib import Path

import pytest

from harness import NOBODY, Node, need_root

POOL_LOGS = ("MasterLog", "StartLog", "ProcLog")
# The ways in which a daemon meets a node.
MODES = {
    "events": {"events": "on"},
    "polling": {"events": "off"},
    "unprivileged": {"events": "off", "uid": NOBODY if os.geteuid() == 0 else None},
    "namespace": {"namespace": True},
}


def pytest_configure():
    # The harness holds two descriptors for each job.
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def pytest_runtest_setup(item):
    if item.get_closest_marker("root"):
        need_root()


def forbid_skip_in_ci(report):
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"in CI a skip is a failure. {report.longrepr[2]}"


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    forbid_skip_in_ci((yield).get_result())


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    report = (yield).get_result()
    forbid_skip_in_ci(report)
    node = item.funcargs.get("node") if call.when == "call" and report.failed else None
    for daemon in node.daemons if node else ():
        report.sections.append((f"end of {daemon.log_path}", daemon.log[-3000:]))
    for pool in node.pools if node else ():
        for path in filter(Path.exists, (pool.directory / "log" / name for name in POOL_LOGS)):
            report.sections.append((f"end of {path}", pool.log(path.name)[-3000:]))


@pytest.fixture
def node():
    """Starts daemons and jobs, and afterwards checks that they ended cleanly."""
    node = Node()
    yield node
    node.close()


@pytest.fixture
def daemon(node):
    """A daemon under a master."""
    return node.start()


@pytest.fixture
def standalone(node):
    return node.start(standalone=True)


@pytest.fixture
def unguarded(node):
    """A standalone daemon whose server is never killed, however long it stays stopped."""
    return node.start(standalone=True, hang_timeout=0)


@pytest.fixture(params=MODES)
def mode(request):
    """Runs the test once in each mode; pass it on as node.start(**mode)."""
    return MODES[request.param]
