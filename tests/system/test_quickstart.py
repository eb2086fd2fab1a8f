"""scripts/quickstart, on the programs that are already built."""

import os
import re
import shutil
import subprocess

import pytest

from harness import DEADLINE, NOBODY, SOURCE, proc_status, program


@pytest.mark.parametrize("uid", [None, pytest.param(NOBODY, marks=pytest.mark.root)])
def test_it_ends_in_the_tree_and_leaves_nothing(node, uid):
    # A copy that every user can read, and in which there is nothing to install or to make.
    top = node.make_directory(uid)
    for name in ("procd/procd", "client/procctl/procctl"):
        (top / "build" / name).parent.mkdir(parents=True)
        os.link(program(name), top / "build" / name)
    (top / "scripts").mkdir()
    (top / "scripts/install-deps").symlink_to(shutil.which("true"))
    (top / "configure").touch()
    (top / "build/Makefile").touch()
    # Another run of the tests may have a folder in /tmp.
    script, text = top / "scripts/quickstart", (SOURCE / "scripts/quickstart").read_text()
    assert "/tmp/procd-quickstart." in text
    script.write_text(text.replace("/tmp/procd-quickstart.", f"{top}/work."))
    script.chmod(0o755)

    result = subprocess.run(
        [script],
        env=node.env,
        cwd=top,
        user=uid,
        capture_output=True,
        text=True,
        timeout=6 * DEADLINE,
    )
    assert (result.returncode, result.stderr) == (0, "")
    escapee = re.search(r"a child, pid (\d+)", result.stdout)[1]
    assert re.search(rf"-sleep +{escapee} ", result.stdout)
    tree = result.stdout.partition("$ procctl tree\n")[2]
    assert sorted(re.findall(r"^job\d+", tree, re.M)) == ["job1", "job2", "job3"]
    roots = re.findall(r"^ *(\d+) \w+ .* running ", result.stdout, re.M)
    assert len(roots) == 48
    pids = [escapee, *roots, *re.findall(r"-\w+ +(\d+) ", tree)]
    assert [pid for pid in pids if proc_status(pid).get("Name") in ("bash", "sleep", "dd")] == []
    assert list(top.glob("work.*")) == []
