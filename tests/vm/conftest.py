"""The host collects only test_boot.py, and the guests that it boots collect the rest."""

import os

import pytest

from harness import IN_GUEST
from vm import cgroups

LAYOUT = os.environ.get("PROCD_TEST_LAYOUT")
# Empty for the kernel of the host's own Debian release.
KERNEL = os.environ.get("PROCD_TEST_KERNEL")


def pytest_ignore_collect(collection_path):
    name = collection_path.name
    return True if name.startswith("test_") and (name == "test_boot.py") == IN_GUEST else None


def pytest_collection_modifyitems(items):
    def wanted(item):
        if item.path.parent.name != "vm":
            return True
        layouts, kernels = map(item.get_closest_marker, ("layouts", "kernels"))
        if KERNEL:
            return kernels and KERNEL in kernels.args
        return LAYOUT in layouts.args if layouts else LAYOUT == "v2" and not kernels

    if IN_GUEST:
        items[:] = filter(wanted, items)


@pytest.fixture(autouse=True)
def layout(request):
    """v1, v2 or hybrid. It also stops a test that was named on the host's command line."""
    if not IN_GUEST and request.path.name != "test_boot.py":
        pytest.fail("this test changes the machine: run it with tests/vm/run")
    return LAYOUT


@pytest.fixture
def tidy_cgroups():
    """Removes the cgroups that the test has left, once its processes have ended."""
    before = cgroups.all_cgroups()
    yield
    cgroups.clear_cgroups(before)


@pytest.fixture
def site(request, tidy_cgroups, node):
    """The node as root, or as the user that cgroups.every_user asks for."""
    yield cgroups.Site(node, getattr(request, "param", "root") == "delegate")
    cgroups.thaw_all()
