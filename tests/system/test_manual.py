"""The man pages are sound, and they and the sample procd.conf keep up with the programs."""

import re
import shutil
import subprocess

import pytest

from harness import SOURCE, need, program

SAMPLE = SOURCE / "packaging/procd.conf"
PAGES = sorted(path.name for path in (SOURCE / "man").glob("*.[1-8]"))
REQUIRED = {"procd.8", "procd.conf.5", "procctl.1", "libprocd.3", "procd-protocol.7"}


def output(*command):
    return subprocess.run(command, env={}, capture_output=True, text=True, check=True).stdout


def mandoc(*arguments):
    need(shutil.which("mandoc"), "needs mandoc")
    return subprocess.run(["mandoc", *arguments], capture_output=True, text=True)


def absent(words, page):
    text = re.sub(".\b", "", mandoc("-Tascii", "-Owidth=1000", SOURCE / "man" / page).stdout)
    return {word for word in words if not re.search(rf"(?<![\w-]){word}(?![\w-])", text)}


def options(help_text):
    return set(re.findall(r"(?<![\w-])--?[A-Za-z][a-z-]*", help_text))


def settings(config):
    text = output(program("procd/procd"), "--config", config, "--check-config")
    return dict(re.findall(r"^(\w+) *= *([^#\n]*?) *(?:#.*)?$", text, re.M))


def test_the_promised_pages_exist():
    assert set(PAGES) >= REQUIRED


@pytest.mark.parametrize("page", PAGES)
def test_a_page_is_clean(page):
    lint = mandoc("-Tlint", SOURCE / "man" / page)
    # Whether the pages that it refers to are installed depends on the machine.
    assert [line for line in lint.stdout.splitlines() if "manual not found" not in line] == []
    assert lint.returncode <= 1, lint.stderr


def test_every_option_of_procd_is_documented():
    flags = options(output(program("procd/procd"), "--help"))
    of_settings = {f"--{name.replace('_', '-')}" for name in settings("/dev/null")}
    assert {"-A", "--check-config", "--poll-interval"} <= flags | of_settings
    assert absent(flags - of_settings, "procd.8") == set()


def test_every_setting_is_documented():
    names = set(settings("/dev/null"))
    assert "poll_interval" in names
    assert absent(names, "procd.conf.5") == set()


def test_every_option_of_procctl_is_documented():
    flags = options(output(program("client/procctl/procctl"), "--help"))
    assert "--socket" in flags
    assert absent(flags, "procctl.1") == set()


def test_the_sample_shows_every_setting_at_its_default(tmp_path):
    defaults = settings("/dev/null")
    assert settings(SAMPLE) == defaults
    lines = re.findall(r"^#(\w+ =.*)$", SAMPLE.read_text(), re.M)
    assert {line.split()[0] for line in lines} == set(defaults) - {"config"}
    (tmp_path / "procd.conf").write_text("\n".join(lines))
    # The socket's default depends on the user.
    assert settings(tmp_path / "procd.conf") | {"socket": ""} == defaults | {"socket": ""}
