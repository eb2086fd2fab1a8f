"""Times procctl on a large history, made of copies of the sample record."""

import contextlib
import os
import shutil
import sqlite3
import subprocess
import time

from .plan import SOURCE

USERS, SLOTS, DAYS = 100, 1024, 80
DAY_USEC = 86400 * 10**6
SAMPLES = 15
# Each job has a row for its starter too. The JSON keeps the sample's names, which no search reads.
FILL = f"""
    WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < :rows - 1)
    INSERT INTO families
    SELECT :now - (:rows - n) * ({DAYS * DAY_USEC} / :rows), n + 1, n % 32768,
        1000 + n / 2 % {USERS}, NULL, nullif(n % 2, 0), NULL,
        iif(n % 2, 'slot1_' || (n / 2 % {SLOTS}), (n / 2) || '.0'),
        (n / 2) || '.0', 'slot1_' || (n / 2 % {SLOTS}), 'user' || (n / 2 % {USERS}), :family,
        iif(n % 2, NULL, :series)
    FROM numbers"""


def make_history(path, jobs):
    shutil.copy(SOURCE / "tests/system/history-format-1.db", path)
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -500000")
        family, series = db.execute("SELECT family, series FROM families").fetchone()
        db.execute("DELETE FROM families")
        now = time.time_ns() // 1000
        db.execute(FILL, {"rows": 2 * jobs, "now": now, "family": family, "series": series})


def time_queries(run, options, folder, cleanup):
    """The run's slots are the jobs in the history."""
    make_history(folder / "history.db", run.slots)
    socket = folder / "procd.sock"
    command = [options.procd, "--config", os.devnull, "--socket", socket, "--cgroups", "no"]
    command += ["--history-file", folder / "history.db", "--history-size", "100G"]
    daemon = cleanup.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
    cleanup.callback(daemon.terminate)
    while not socket.exists() and daemon.poll() is None:
        time.sleep(0.01)

    for number in range(SAMPLES):
        job = f"{number * run.slots // SAMPLES}.0"
        for name, words in (("job", [job]), ("day", ["--user", f"user{number}", "--since", "1d"])):
            query = [
                options.build / "client/procctl/procctl",
                "-s",
                socket,
                "history",
                "-H",
                *words,
            ]
            start = time.monotonic()
            output = subprocess.run(query, stdout=subprocess.PIPE, check=True).stdout
            run.samples.setdefault(name, []).append((time.monotonic() - start) * 1e6)
            run.samples.setdefault(f"{name}_rows", []).append(len(output.splitlines()))
