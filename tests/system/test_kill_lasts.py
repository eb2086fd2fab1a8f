"""A kill that was acknowledged is carried out, whatever comes next."""

import pytest

from harness import NOBODY, wait_until
from system.support import new_family


def test_quit_straight_after_a_kill(node, mode):
    daemon = node.start(**mode)
    root = new_family(daemon)
    root.do("repeat 300 [ child [ sleep 60000 ] ]")
    last = root.fork()
    daemon.stock.kill(root.pid)
    daemon.stock.quit()
    assert daemon.process.wait() == 0
    wait_until(lambda: not last.alive)


@pytest.mark.root
def test_another_users_kill_does_not_use_up_the_owners(node):
    daemon = node.start(standalone=True)
    outer = node.spawn()
    outer.do(f"uids {NOBODY} 0 0")
    inner = outer.fork(NOBODY - 1)
    outer_id = daemon.call("Register", pid=outer.pid)["id"]
    owner = daemon.connect(NOBODY - 1)
    inner_id = owner.call("Register", pid=inner.pid)["id"]
    daemon.connect(NOBODY).call("Kill", id=outer_id)
    wait_until(lambda: not outer.alive)
    assert owner.call("Get", id=inner_id)["family"]["state"] == "running"
    owner.call("Kill", id=inner_id)
    wait_until(lambda: not inner.alive)
