"""The names that HTCondor's families get from their jobs' environments."""

import os

import pytest

from harness import NOBODY, program, wait_until
from harness.job import JOB
from system.support import new_family


@pytest.mark.root
@pytest.mark.parametrize(
    ("slot", "name"),
    [("slot1_7", "slot1_7"), ("4711", "condor_starter"), ("id:1", "condor_starter")],
)
def test_a_starter_is_named_after_a_slot_that_passes_for_nothing_else(node, daemon, slot, name):
    folder = node.make_directory()
    os.link(program(JOB), folder / "condor_starter")
    (folder / "ad").write_text('ClusterId = 12\nProcId = 3\nOwner = "someone"\n')
    starter = new_family(daemon)
    starter.set_environment(node.env, folder / "condor_starter")
    job = new_family(daemon, starter, starter, uid=NOBODY)
    job.set_environment(node.env | {"_CONDOR_SLOT": slot, "_CONDOR_JOB_AD": folder / "ad"})

    def named():
        families = {family["root_pid"]: family for family in daemon.call("List")["families"]}
        return families[job.pid]["name"] == "12.3" and families[starter.pid]

    assert wait_until(named)["name"] == name
