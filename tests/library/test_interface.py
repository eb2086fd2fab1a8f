"""libprocd as it is installed: its symbols, its header, its pkg-config file and its manual."""

import os
import re
import shutil
import subprocess

import pytest

from harness import BUILD, DEADLINE, SOURCE, need

HEADER = re.sub(r"/\*.*?\*/", "", (SOURCE / "include/procd/procd.h").read_text(), flags=re.S)
FUNCTIONS = set(re.findall(r"\b(procd_\w+)\(", HEADER)) - {"procd_callback"}
INTERFACE = re.sub(
    r"#.*", "", (SOURCE / "procd/frontend/varlink/io.procd.Tracker.varlink").read_text()
)

CXX_PROGRAM = """
#include <procd/procd.h>

int main()
{
    procd_client *client = nullptr;
    bool answered = false;
    auto note = [](const procd_reply *reply, void *flag) {
        *static_cast<bool *>(flag) = reply->status && reply->status->pid > 0;
    };
    if (procd_client_new(nullptr, 0, &client) < 0)
        return 2;
    procd_send(client, procd_request_get_status(), 20000, note, &answered);
    int result = procd_call(client, procd_request_ping(), 20000, nullptr);
    procd_client_free(client);
    return result == 0 && answered ? 0 : 1;
}
"""


def run(*argv, **options):
    result = subprocess.run(argv, capture_output=True, text=True, timeout=3 * DEADLINE, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def configured(name):
    return re.search(rf"^{name} = ?(.*)", (BUILD / "Makefile").read_text(), re.M)[1].split()


@pytest.fixture(scope="module")
def libdir(tmp_path_factory):
    root = tmp_path_factory.mktemp("installed")
    targets = ["install-libLTLIBRARIES", "install-pkgincludeHEADERS", "install-pkgconfigDATA"]
    run("make", "-C", BUILD, *targets, f"DESTDIR={root}")
    return next(root.rglob("libprocd.so")).parent


def compile_with_pkg_config(libdir, compiler, source, output, static=False):
    root = next(path for path in libdir.parents if path.name.startswith("installed"))
    env = os.environ | {"PKG_CONFIG_PATH": f"{libdir}/pkgconfig", "PKG_CONFIG_SYSROOT_DIR": root}
    options = ["--cflags", "--libs", *(["--static"] if static else [])]
    flags = run("pkg-config", *options, "libprocd", env=env).split()
    if static:
        flags[flags.index("-lprocd")] = "-l:libprocd.a"
    warnings = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
    run(*compiler, *warnings, source, "-o", output, *flags, *configured("LDFLAGS"))


def symbols(*arguments):
    return [line.split() for line in run("nm", "--portability", *arguments).splitlines()]


def test_exactly_the_headers_functions_are_exported_with_a_version(libdir):
    listed = symbols("--dynamic", "--defined-only", libdir / "libprocd.so")
    exported = {name for name, kind, *_ in listed if kind != "A"}
    assert {name.partition("@@LIBPROCD_")[0] for name in exported} == FUNCTIONS
    assert all("@@LIBPROCD_" in name for name in exported)


def test_the_static_library_keeps_to_its_prefix_and_has_no_variables(libdir):
    table = run("nm", "--format=sysv", "--defined-only", libdir / "libprocd.a").splitlines()
    rows = [[cell.strip() for cell in line.split("|")] for line in table if "|" in line]
    # Names with _ or . in front are the compiler's.
    ours = [(row[0], row[2], row[6]) for row in rows if row[0][0].isalpha()]
    assert len(ours) > len(FUNCTIONS)
    assert [name for name, kind, _ in ours if kind.isupper() and name[:6] != "procd_"] == []
    writable = r"\.t?bss|\.t?data(?!\.rel\.ro)|\*COM"
    assert [name for name, _, section in ours if re.match(writable, section)] == []


def test_it_cannot_print_exit_signal_or_start_threads(libdir):
    listed = symbols("--dynamic", "--undefined-only", libdir / "libprocd.so")
    imported = {re.sub(r"^__|(_chk)?@.*", "", name) for name, *_ in listed}
    assert "sendmsg" in imported
    assert not imported & {
        *("printf", "fprintf", "dprintf", "puts", "fputs", "fwrite", "write", "perror", "syslog"),
        *("exit", "abort", "assert_fail", "kill", "raise", "alarm", "waitpid", "pthread_create"),
        *("sleep", "usleep", "nanosleep", "getpwnam", "getpwuid"),
    }


@pytest.mark.parametrize("static", [False, True], ids=["shared", "static"])
def test_the_example_builds_with_pkg_config_alone(node, standalone, libdir, tmp_path, static):
    starter = tmp_path / "starter"
    source = SOURCE / "examples/starter.c"
    compile_with_pkg_config(libdir, configured("CC"), source, starter, static)
    env = node.env | {"PROCD_SOCKET": standalone.socket}
    env |= {} if static else {"LD_LIBRARY_PATH": libdir}
    assert run(starter, "-s", "2", "-j", "5", "true", env=env).endswith("5 jobs, 0 failed\n")


def test_cxx_can_use_it(node, standalone, libdir, tmp_path):
    compiler = "clang++" if "clang" in configured("CC")[0] else "g++"
    need(shutil.which(compiler), f"needs {compiler}")
    source = tmp_path / "main.cc"
    source.write_text(CXX_PROGRAM)
    compile_with_pkg_config(libdir, [compiler, "-std=c++11"], source, tmp_path / "main")
    env = node.env | {"PROCD_SOCKET": standalone.socket, "LD_LIBRARY_PATH": libdir}
    run(tmp_path / "main", env=env)


def test_every_method_field_and_error_of_the_protocol_is_in_the_library():
    sources = "".join(path.read_text() for path in (SOURCE / "client").glob("*.c"))
    names = re.findall(r"^(?:method|error) (\w+)", INTERFACE, re.M)
    assert len(names) > 30
    figures = (SOURCE / "procd/model/figures.h").read_text()
    assert [name for name in names if not re.search(rf'[".]{name}"', sources)] == []
    for name, body in re.findall(r"^type (\w+) \((.*?)\)", INTERFACE, re.M | re.S):
        owner = re.sub(r"\B([A-Z])", r"_\1", name).lower()
        decoded = re.findall(rf"[A-Z]\({owner}, (\w+), \w+, (REQUIRED|OPTIONAL)", sources)
        if name == "Usage":
            decoded = re.findall(r"X\(\d+, \w+, \w+, (\w+), \w+, (REQUIRED|OPTIONAL)", figures)
        declared = re.findall(r"(\w+): (\??)", body)
        assert dict(decoded) == {key: "OPTIONAL" if mark else "REQUIRED" for key, mark in declared}


def test_every_function_and_constant_is_in_the_manual():
    pages = "".join(path.read_text() for path in (SOURCE / "man").glob("*.3"))
    assert FUNCTIONS - set(re.findall(r"^\.Nm (\w+)", pages, re.M)) == set()
    assert set(re.findall(r"\bPROCD_[A-Z_]+", HEADER)) - set(re.findall(r"\w+", pages)) == {
        "PROCD_PROCD_H"
    }


def test_every_name_of_the_protocol_is_in_the_manual():
    page = set(re.findall(r"\w+", (SOURCE / "man/procd-protocol.7").read_text()))
    names = re.findall(r"^(?:method|error|type) (\w+)|(\w+):", INTERFACE, re.M)
    assert {"".join(name) for name in names} - page == set()
