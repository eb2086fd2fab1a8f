"""What the system tests share; tests/README.md is the guide."""

import pytest

pytest.register_assert_rewrite("harness.daemon", "harness.job", "harness.node", "harness.stock")

from .base import (  # noqa: E402
    BUILD,
    DEADLINE,
    IN_GUEST,
    MIB,
    NOBODY,
    SOURCE,
    as_user,
    children_of,
    condor_directory,
    need,
    need_root,
    proc_status,
    program,
    wait_until,
)
from .daemon import Daemon, StartError  # noqa: E402
from .job import Job  # noqa: E402
from .node import Node  # noqa: E402
from .stock import CommunicationError, Status, StockClient, StockError  # noqa: E402
from .varlink import VarlinkClient, VarlinkError  # noqa: E402

__all__ = [
    "BUILD",
    "DEADLINE",
    "IN_GUEST",
    "MIB",
    "NOBODY",
    "SOURCE",
    "CommunicationError",
    "Daemon",
    "Job",
    "Node",
    "StartError",
    "Status",
    "StockClient",
    "StockError",
    "VarlinkClient",
    "VarlinkError",
    "as_user",
    "children_of",
    "condor_directory",
    "need",
    "need_root",
    "proc_status",
    "program",
    "wait_until",
]
