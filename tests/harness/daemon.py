"""The daemon under test, started as HTCondor's master starts it, or standalone."""

import contextlib
import functools
import os
import signal

from .base import IN_GUEST, children_of, need_root, program, ready, wait_until
from .job import Process
from .stock import StockClient
from .varlink import VarlinkClient


class StartError(Exception):
    """The daemon did not start. The text is what it said."""


class Daemon:
    """The arguments follow the usual -A, -L and -C; other keywords are settings.

    standalone   no -A, and the log on stderr
    uid          the user of the daemon and its master
    namespace    both live in a pid namespace of their own
    master       the parent, instead of a new job
    directory    for its files, instead of a new one
    executable   another procd
    env          more variables
    preload      the name of a library of this folder for LD_PRELOAD, such as heap
    nofile       soft and hard limits on descriptors

    Settings go into the environment: True and False are yes and no, and None is unset.
    argv and env may be changed before a start.
    """

    def __init__(
        self,
        node,
        *arguments,
        standalone=False,
        uid=None,
        namespace=False,
        master=None,
        directory=None,
        executable=None,
        env=None,
        preload=None,
        nofile=None,
        **settings,
    ):
        if namespace or uid not in (None, os.geteuid()) or settings.get("events") == "on":
            need_root()
        self.node = node
        self.standalone = standalone
        self.uid = os.geteuid() if uid is None else uid
        self.nofile = nofile
        self.process = None
        self.directory = directory or node.make_directory(uid)
        # The parent of the master, and of whatever is to be a stranger to it.
        self.init = node.keeper.fork_namespace() if namespace else node.keeper
        # The daemon takes pids only from a caller in its own pid namespace.
        self.sender = self.init.host_pid if namespace else None
        self.master = master or self.init.fork(uid)
        self.log_path = self.directory / "log"
        self.argv = [executable or program("procd/procd")]
        if standalone:
            self.address = None
            self.socket = self.directory / "procd.sock"
            self.argv += ["--socket", self.socket, *arguments]
        else:
            self.address = self.directory / "pipe"
            self.socket = self.directory / "pipe.sock"
            self.argv += ["-A", self.address, "-L", self.log_path, "-C", self.uid, *arguments]
        self.state_path = self.directory / f"{(self.address or self.socket).name}.state"
        settings = {"config": os.devnull, "cgroups": None if IN_GUEST else False} | settings
        self.env = node.env | {"STATE_DIRECTORY": str(self.directory)} | (env or {})
        if libraries := os.environ.get("PROCD_TEST_LIBRARIES"):
            self.env["LD_LIBRARY_PATH"] = libraries
        if preload := preload or os.environ.get("PROCD_TEST_PRELOAD"):
            self.env["LD_PRELOAD"] = program(f"tests/harness/.libs/preload-{preload}.so")
            self.env["ASAN_OPTIONS"] += ":verify_asan_link_order=0"
        for name, value in settings.items():
            if value is not None:
                text = ("no", "yes")[value] if isinstance(value, bool) else str(value)
                self.env[f"PROCD_{name.upper()}"] = text

    @property
    def pid(self):
        return self.process.pid

    @property
    def server(self):
        """The child that does the work. process is its supervisor, which the master knows."""

        def find():
            for pid, name in children_of(self.process.host_pid).items():
                with contextlib.suppress(ProcessLookupError):
                    if name == "procd-server":
                        return Process(pid)

        server = wait_until(find, "a server")
        self.node.cleanup.callback(os.close, server.pidfd)
        return server

    @property
    def log(self):
        return self.log_path.read_text(errors="replace") if self.log_path.is_file() else ""

    def start(self):
        """Start it, or start it again, and wait until it is ready."""
        self.process = self.master.fork()
        self.process.do("chdir", self.directory)
        if self.nofile:
            self.process.do("nofile", *self.nofile)
        complaint = self._start_standalone() if self.standalone else self._start_under_master()
        if complaint is not None:
            self.process.wait()
            raise StartError(complaint)
        return self

    def _start_under_master(self):
        pipe = self.node.make_directory() / "stderr"
        os.mkfifo(pipe)
        pipe.chmod(0o666)
        with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as stderr:
            self.process.do("output 2", pipe)
            self.process.exec(self.argv, self.env)
            assert ready([stderr]), "the daemon keeps its start-up pipe open"
            os.set_blocking(stderr.fileno(), True)
            # Like the master, read once: any byte is a failure.
            return stderr.read(1 << 16).decode(errors="replace") or None

    def _start_standalone(self):
        def answers():
            with contextlib.suppress(OSError), VarlinkClient(self.socket) as client:
                return client.call("Ping") == {}

        self.process.do("output 2", self.log_path)
        self.process.exec(self.argv, self.env)
        wait_until(lambda: not self.process.alive or answers(), "the daemon's socket")
        return None if self.process.alive else self.log

    def stop(self, number=signal.SIGTERM):
        """End it with a signal, and return its status as subprocess does."""
        servers = []
        for pid in children_of(self.process.host_pid) if self.process.alive else ():
            with contextlib.suppress(ProcessLookupError):
                servers.append(os.pidfd_open(pid))
        self.process.signal(number)
        self.process.signal(signal.SIGCONT)
        for server in servers:
            assert ready([server]), "the server outlives its supervisor"
            os.close(server)
        return self.process.wait()

    def restart(self, number=signal.SIGKILL):
        self.stop(number)
        self.process.close()
        return self.start()

    def helpers(self):
        """Its own child processes, as {host pid: name}."""
        return children_of(self.server.host_pid)

    def spawn(self, uid=None):
        """A job that is a child of the master."""
        return self.master.fork(uid)

    def connect_stock(self, dialect="E"):
        return self.node.cleanup.enter_context(StockClient(self.address, dialect))

    @functools.cached_property
    def stock(self):
        """One client of the pipes that, like HTCondor's, keeps its descriptors for life."""
        return self.connect_stock()

    def connect(self, uid=None):
        """A Varlink connection, closed at the end of the test."""
        return self.node.cleanup.enter_context(VarlinkClient(self.socket, uid, self.sender))

    def call(self, method, **parameters):
        """One Varlink call on a connection of its own."""
        with VarlinkClient(self.socket, sender=self.sender) as client:
            return client.call(method, **parameters)

    def call_again(self, method, **parameters):
        """The same, repeated if the server dies over it."""

        def attempt():
            with contextlib.suppress(OSError, EOFError):
                return [self.call(method, **parameters)]

        return wait_until(attempt, "an answer")[0]

    def status(self):
        return self.call("GetStatus")["status"]

    def feature(self, name):
        """Some show only once a worker has tried them."""
        (feature,) = wait_until(
            lambda: [f for f in self.status()["features"] if f["name"] == name], name
        )
        return feature

    def family(self, root):
        """What Varlink says of the family whose root is this job."""
        return self.call("Get", **self.call("Lookup", root_pid=root.pid))["family"]

    def close(self):
        """Stop it. An end that the test did not wait for is a failure."""
        if self.process and self.process.returncode is None and self.master.alive:
            assert self.process.alive, f"the daemon died with status {self.process.wait()}"
            assert self.stop() in (0, -signal.SIGTERM)
        elif self.process:
            self.process.wait()
