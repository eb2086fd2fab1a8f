"""The harness against HTCondor's own condor_procd, so that it cannot share our mistakes."""

import signal

import pytest

from harness import CommunicationError, Node, Status, condor_directory, proc_status
from system.support import GID, gid_pool, refused


@pytest.mark.root
@pytest.mark.parametrize("suite", ["trixie", "forky"])
def test_stock_client_is_understood_by_condor_procd(node, suite):
    # Or it would discard a listing of /proc in which another test's processes have just ended.
    env = {"_CONDOR_PROCAPI_RETRY_FRACTION": "0"}
    executable = condor_directory(suite) / "sbin/condor_procd"
    daemon = node.start(*gid_pool(2), executable=executable, env=env)
    stock, root = daemon.stock, daemon.spawn()
    stock.register(root.pid, daemon.master.pid)
    stock.track_environment(root.pid, [f"_CONDOR_ANCESTOR_1={root.pid}:2:3"])
    stock.track_login(root.pid, "no-such-account")
    assert stock.allocate_gid(root.pid) == GID
    marked = node.spawn()
    marked.set_environment({"_CONDOR_ANCESTOR_1": f"{root.pid}:2:3"})
    marked.do("alloc 32")
    assert stock.members(root.pid) == {root.pid, marked.pid}
    assert stock.dump()[1][:3] == (daemon.master.pid, root.pid, daemon.master.pid)
    usage = stock.usage(root.pid)
    assert (usage.num_procs, usage.block_reads, usage.io_wait) == (2, -1, -1.0)
    assert 32 << 10 < usage.total_rss < 40 << 10

    stock.kill(root.pid)
    assert (root.wait(), marked.wait()) == (-signal.SIGKILL, -signal.SIGKILL)
    stock.unregister(root.pid)
    with refused(Status.FAMILY_NOT_FOUND):
        stock.usage(root.pid)
    stock.quit()
    assert daemon.process.wait() == 0
    with pytest.raises(CommunicationError):
        stock.snapshot()


def test_node_leaves_nothing_running():
    node = Node()
    orphan = node.spawn().daemonize()
    sleeper = orphan.do("child [ sleep 100000 ]")
    orphan.stop()
    node.close()
    assert not proc_status(orphan.pid)
    assert not proc_status(sleeper)
    assert not node.directory.exists()
