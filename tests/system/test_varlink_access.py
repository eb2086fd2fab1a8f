"""Who may see and do what, decided by the credentials of the connection."""

import signal

import pytest

from harness import wait_until
from harness.expect import refused
from system.support import marked_child

pytestmark = pytest.mark.root

ALICE, BOB, CONDOR = 61001, 61002, 61003
ACTIONS = {
    "Signal": {"signal": signal.SIGKILL},
    "Suspend": {},
    "Continue": {},
    "Kill": {},
    "TrackEnvironment": {"markers": ["PROCD_TEST_UNUSED=1"]},
    "SetLimits": {"limits": {"pids": 1}},
    "Unregister": {},
}
QUERIES = ["Get", "List", "GetUsage", "ListProcesses"]


def ids(client, method="List"):
    return {family["id"] for family in client.call(method)["families"]}


def assert_untouched(job):
    """A fatal or stopping signal would have come before this reply."""
    job.do("sleep 1")


@pytest.mark.parametrize("standalone_mode", [True, False], ids=["standalone", "master"])
def test_neither_user_sees_or_touches_the_others_family(node, standalone_mode):
    daemon = node.start(standalone=standalone_mode)
    roots = {uid: daemon.spawn(uid) for uid in (ALICE, BOB)}
    registrar = {uid: daemon.connect(uid if standalone_mode else None) for uid in roots}
    families = {
        uid: registrar[uid].call("Register", pid=root.pid, name=f"of{uid}")["id"]
        for uid, root in roots.items()
    }
    for uid, other in ((ALICE, BOB), (BOB, ALICE)):
        client = daemon.connect(uid)
        assert ids(client) == ids(client, "ListUsage") == {families[uid]}
        assert [p["pid"] for p in client.call("ListProcesses")["processes"]] == [roots[uid].pid]
        for method in [*QUERIES, *ACTIONS]:
            with refused("NoSuchFamily"):
                client.call(method, id=families[other], **ACTIONS.get(method, {}))
        for key in ({"name": f"of{other}"}, {"root_pid": roots[other].pid}):
            with refused("NoSuchFamily"):
                client.call("Lookup", **key)
        with refused("NotTracked"):
            client.call("Which", pid=roots[other].pid)
        with refused("NotPermitted"):
            client.call("Register", pid=roots[other].pid)
        with refused("NoSuchFamily"):
            daemon.connect(uid).watch(id=families[other])
        assert_untouched(roots[other])
    assert set(families.values()) <= ids(daemon)


def test_events_and_history_are_private_too(node, standalone):
    alice, bob = standalone.connect(ALICE), standalone.connect(BOB)
    bobs = bob.call("Register", pid=node.spawn(BOB).pid)["id"]
    watch = standalone.connect(ALICE)
    watch.send("Watch", {"processes": True}, more=True)
    assert watch.event()["kind"] == "synced"
    bob.call("Suspend", id=bobs)
    bob.call("Unregister", id=bobs)
    alices = alice.call("Register", pid=node.spawn(ALICE).pid)["id"]
    alice.call("Unregister", id=alices)
    assert watch.event()["family_id"] == alices
    assert (ids(alice, "History"), ids(bob, "History")) == ({alices}, {bobs})


def test_the_same_name_for_two_users_is_not_ambiguous(node, standalone):
    for uid in (ALICE, BOB):
        client = standalone.connect(uid)
        family = client.call("Register", pid=node.spawn(uid).pid, name="job")["id"]
        assert client.call("Lookup", name="job") == {"id": family}


def test_standalone_a_user_runs_their_own_family(node, standalone):
    alice, root = standalone.connect(ALICE), node.spawn(ALICE)
    family = alice.call("Register", pid=root.pid)["id"]
    alice.call("Suspend", id=family)
    wait_until(lambda: root.stopped)
    alice.call("Continue", id=family)
    wait_until(lambda: not root.stopped)
    alice.call("Kill", id=family)
    assert root.wait() == -signal.SIGKILL


def test_under_a_master_a_user_only_looks(daemon):
    alice, root = daemon.connect(ALICE), daemon.spawn(ALICE)
    daemon.stock.register(root.pid)
    (family,) = ids(alice)
    assert alice.call("GetUsage", id=family)["usage"]["processes"] == 1
    for method, parameters in ACTIONS.items():
        with refused("NotPermitted"):
            alice.call(method, id=family, **parameters)
    with refused("NotPermitted"):
        alice.call("Register", pid=root.fork().pid)
    assert_untouched(root)


@pytest.mark.parametrize(
    "options, arguments", [({}, ["-C", CONDOR]), ({"uid": CONDOR}, [])], ids=["-C", "own user"]
)
def test_the_daemons_user_and_the_client_user_may_do_anything(node, options, arguments):
    daemon = node.start(*arguments, **options)
    root = daemon.spawn()
    condor = daemon.connect(CONDOR)
    family = condor.call("Register", pid=root.pid)["id"]
    assert len(ids(condor)) == 2
    assert ids(daemon.connect(ALICE)) == set()
    condor.call("Kill", id=family)
    assert root.wait() == -signal.SIGKILL


def test_a_user_cannot_undo_what_root_decided(node, standalone):
    alice, root = standalone.connect(ALICE), node.spawn(ALICE)
    family = standalone.call("Register", pid=root.pid)["id"]
    standalone.call("Suspend", id=family)
    for method in ("Continue", "Unregister", "SetLimits", "TrackEnvironment"):
        with refused("NotPermitted"):
            alice.call(method, id=family, **ACTIONS[method])
    assert standalone.call("Get", id=family)["family"]["state"] == "suspended"


@pytest.mark.parametrize("events", ["on", "off"])
@pytest.mark.parametrize("method", ["Signal", "Suspend", "Kill", "watcher"])
def test_a_member_that_became_root_is_never_signalled_for_a_user(node, events, method):
    daemon = node.start(standalone=True, events=events, poll_interval=0.05)
    root, watcher = node.spawn(), node.spawn(ALICE)
    root.do("uids", ALICE, ALICE, 0)
    member = root.fork()
    root.do("uids", ALICE, ALICE, ALICE)
    alice = daemon.connect(ALICE)
    family = alice.call(
        "Register", pid=root.pid, watcher_pid=watcher.pid, kill_on_watcher_death=True
    )["id"]
    assert alice.call("GetUsage", id=family)["usage"]["processes"] == 2
    # As sudo does, after the daemon has seen the process as the user's.
    member.do("uids 0 0 0")

    if method == "watcher":
        watcher.kill()
    else:
        alice.call(method, id=family, **ACTIONS[method])
    wait_until(lambda: root.stopped or not root.alive)
    late = member.fork()
    daemon.call("ListProcesses")
    assert_untouched(member)
    assert_untouched(late)


def test_a_users_rule_does_not_claim_another_users_process(node):
    daemon = node.start(standalone=True, events="off", poll_interval=0.05)
    alice = daemon.connect(ALICE)
    family = alice.call("Register", pid=node.spawn(ALICE).pid)["id"]
    alice.call("TrackEnvironment", id=family, markers=[f"NODE={node.directory}"])
    bobs, alices = (marked_child(node.spawn(uid), {"NODE": node.directory}) for uid in (BOB, ALICE))

    def members():
        return {p["pid"] for p in alice.call("ListProcesses", id=family)["processes"]}

    wait_until(lambda: alices.pid in members())
    assert bobs.pid not in members()
