"""Settings from flags, the environment and the file."""

import pytest

from harness import StartError
from harness.procctl import Procctl, register
from system.support import new_family, run_procd, wait_for_log


def check(node, text, *arguments, **env):
    path = node.directory / "procd.conf"
    path.write_bytes(text.encode())
    return run_procd(node, "--check-config", *arguments, PROCD_CONFIG=str(path), **env)


def in_force(result):
    assert result.returncode == 0, result.stderr
    lines = (line.partition("=") for line in result.stdout.splitlines())
    return {name.strip(): value.strip() for name, _, value in lines}


def test_flag_beats_environment_beats_file(node):
    text, env = "families_per_user = 11\n", {"PROCD_FAMILIES_PER_USER": "22"}
    results = [
        check(node, ""),
        check(node, text),
        check(node, text, **env),
        check(node, text, "--families-per-user", 33, **env),
        check(node, text, "--families-per-user=44", **env),
    ]
    assert [in_force(r)["families_per_user"] for r in results] == ["1024", "11", "22", "33", "44"]


@pytest.mark.parametrize(
    "text",
    [
        "events = off\r\nevent_buffer = 2M\r\nstate = no\r\n",
        "\ufeffevents = off\nevent_buffer = 2M\nstate = no",
        "events=off\n   event_buffer\t=\t2 M  \n\tstate =no\n",
        "EVENTS = Off\nEvent_Buffer = 2m\nSTATE = NO\n",
        "# first\n\nevents = off\n; second\nevent_buffer = 2MiB\nstate = false\n",
        "events = off # why\nevent_buffer = 2097152\nstate = no\n",
        f"# {'long ' * 100}\nevents = off\nevent_buffer = 2M\nstate = no\n",
    ],
    ids=["crlf", "bom", "spacing", "case", "comments", "trailing-comment", "long-comment"],
)
def test_file_as_people_type_it(node, text):
    clean = in_force(check(node, "events = off\nevent_buffer = 2M\nstate = no\n"))
    assert clean != in_force(check(node, ""))
    assert in_force(check(node, text)) == clean


def test_printed_settings_read_back_the_same(node):
    first = check(node, "poll_interval = 0.25\ndialect = 9.0.17\nlog_level = debug\n")
    assert in_force(check(node, first.stdout)) == in_force(first)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("events = maybe", "maybe"),
        ("evnets = off", "evnets"),
        ("dialect = F", "dialect"),
        ("poll_interval = 0", "poll_interval"),
        ("poll_interval = -1", "poll_interval"),
        ("poll_interval = nan", "poll_interval"),
        ("hang_timeout = 1e99", "hang_timeout"),
        ("event_buffer = 99999999999999999999G", "event_buffer"),
        ("event_buffer = 12 parsecs", "event_buffer"),
        ("families_per_user = 1.5", "families_per_user"),
        ("history_age = 30", "needs a unit"),
        ("state =", "state"),
        ("just words", "="),
    ],
)
def test_bad_line_is_refused_with_file_line_and_cause(node, line, cause):
    result = check(node, f"# comment\r\nlog_level = info\n{line}\n")
    assert result.returncode == 1
    assert f"{node.directory}/procd.conf:3" in result.stderr
    assert cause in result.stderr


def test_bad_variable_and_bad_flag_are_named(node):
    assert "PROCD_EVENTS" in check(node, "", PROCD_EVENTS="maybe").stderr
    assert "command line: events" in check(node, "", "--events", "maybe").stderr


@pytest.mark.parametrize("name", ["absent.conf", "."])
def test_named_file_must_be_readable(node, name):
    result = run_procd(node, "--check-config", "--config", node.directory / name)
    assert result.returncode == 1
    assert str(node.directory / name) in result.stderr


def test_file_reaches_a_daemon_under_a_master(node):
    path = node.directory / "procd.conf"
    path.write_text("dialect = B\nevents = off\n")
    status = node.start(config=path).status()
    assert (status["dialect"], status["tracking"]) == ("B", "polling")
    path.write_text("dialect = Z\n")
    with pytest.raises(StartError, match="procd.conf:1"):
        node.start(config=path)


def start_with_a_job(node, text="events = off\n", **options):
    config = node.directory / "procd.conf"
    config.write_text(text)
    daemon = node.start(config=config, **options)
    return daemon, register(daemon, "job"), config


FAULTS = {
    "name": (lambda path: path.write_text("#\nevnets = auto\n"), "procd.conf:2"),
    "value": (lambda path: path.write_text("state = no\nevents = maybe\n"), "procd.conf:2"),
    "syntax": (lambda path: path.write_text("events\n"), "procd.conf:1"),
    "binary": (lambda path: path.write_bytes(bytes(100)), "procd.conf:1"),
    "removed": (lambda path: path.unlink(), "No such file"),
}


@pytest.mark.parametrize("standalone", [False, True], ids=["htcondor", "standalone"])
@pytest.mark.parametrize("fault", FAULTS)
def test_successor_serves_on_the_last_good_settings(node, fault, standalone):
    daemon, root, config = start_with_a_job(node, standalone=standalone)
    spoil, cause = FAULTS[fault]
    spoil(config)
    for _ in range(2):
        assert daemon.restart().family(root)["tracking"] == "polling"
    assert "the setting events is off" in daemon.feature("events")["detail"]
    wait_for_log(daemon, cause)
    assert cause in Procctl(node, daemon)("doctor", status=1)

    config.write_text("events = off\n")
    assert "Nothing needs attention" in Procctl(node, daemon.restart())("doctor")


def test_successor_serves_in_spite_of_a_bad_variable(daemon):
    root = new_family(daemon)
    daemon.env["PROCD_POLL_INTERVAL"] = "often"
    assert daemon.restart().stock.usage(root.pid).num_procs == 1
    assert "PROCD_POLL_INTERVAL" in daemon.feature("settings")["detail"]


def test_saved_families_are_found_by_a_socket_that_is_set_after_the_bad_line(node):
    config = node.directory / "procd.conf"
    daemon = node.daemon(standalone=True, config=config)
    del daemon.argv[1:]
    config.write_text(f"socket = {daemon.socket}\n")
    root = register(daemon.start(), "job")
    config.write_text(f"evnets = off\nsocket = {daemon.socket}\n")
    assert daemon.restart().family(root)["name"] == "job"


@pytest.mark.parametrize("copy", ["missing", "writable", "link"])
def test_without_a_trusted_copy_the_good_lines_count(node, copy):
    daemon, root, config = start_with_a_job(node, "dialect = B\n")
    daemon.stop()
    path = daemon.directory / "pipe.settings"
    if copy == "writable":
        path.chmod(0o666)
    else:
        path.rename(node.directory / "elsewhere")
    if copy == "link":
        path.symlink_to(node.directory / "elsewhere")
    config.write_text("evnets = off\ndialect = C\n")
    assert daemon.start().family(root)["name"] == "job"
    assert daemon.status()["dialect"] == "C"
    assert "procd.conf:1" in daemon.feature("settings")["detail"]


@pytest.mark.root
def test_successor_polls_if_the_events_that_it_must_have_cannot_be_had(node):
    daemon, root, config = start_with_a_job(node, namespace=True)
    config.write_text("events = on\n")
    assert daemon.restart().family(root)["tracking"] == "polling"
    assert "procd.conf:1: events = on" in daemon.feature("settings")["detail"]


def test_start_after_quit_is_a_first_start(node):
    daemon, _, config = start_with_a_job(node)
    daemon.stock.quit()
    daemon.process.wait()
    config.write_text("evnets = off\n")
    with pytest.raises(StartError, match="procd.conf:1"):
        daemon.start()
