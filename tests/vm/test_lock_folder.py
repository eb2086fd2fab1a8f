"""The file system of the daemon's own files hangs."""

import subprocess
from pathlib import Path

from harness import wait_until
from vm.stuck import DeadServer


def test_check_of_the_daemons_files_that_hangs_delays_nobody(node):
    daemon = node.start(hang_timeout=0, state=False)
    files, lock = DeadServer(node), daemon.directory / "pipe.lock"
    with daemon.server.paused():
        subprocess.run(["mount", "--bind", files.file, lock], check=True)
        files.server.stop()

    def waiting():
        pids = daemon.server.host_pid, *daemon.helpers()
        return [p for p in pids if Path(f"/proc/{p}/wchan").read_text() == "request_wait_answer"]

    try:
        assert daemon.server.host_pid not in wait_until(
            waiting, "a process to wait for the file server"
        )
        assert daemon.call("Ping") == {}
        assert daemon.stock.dump()[0].root == daemon.master.pid
    finally:
        subprocess.run(["umount", "--lazy", "--no-canonicalize", lock], check=True)
        files.release()
