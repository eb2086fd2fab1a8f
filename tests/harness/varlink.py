"""A small blocking Varlink client."""

import json
import os
import socket
import struct

from .base import DEADLINE, as_user

INTERFACE = "io.procd.Tracker"


class VarlinkError(Exception):
    """An error reply. name lacks the interface if that is procd's own."""

    def __init__(self, reply):
        self.name = reply["error"].removeprefix(f"{INTERFACE}.")
        self.parameters = reply.get("parameters", {})
        super().__init__(f"{self.name} {self.parameters}")


class VarlinkClient:
    """With sender, a host pid, the calls come from that process and so from its pid namespace."""

    def __init__(self, path, uid=None, sender=None):
        self.sender = sender
        self.buffer = bytearray()
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        self.socket.settimeout(DEADLINE)
        try:
            with as_user(uid):
                self.socket.connect(str(path))
        except BaseException:
            self.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.socket.close()

    def send(self, method, parameters=None, **flags):
        """Send a call. A method without a dot is one of procd's."""
        name = method if "." in method else f"{INTERFACE}.{method}"
        call = {"method": name, "parameters": parameters or {}, **flags}
        data = json.dumps(call).encode() + b"\0"
        if self.sender:
            credentials = struct.pack("iII", self.sender, os.getuid(), os.getgid())
            control = [(socket.SOL_SOCKET, socket.SCM_CREDENTIALS, credentials)]
            data = data[self.socket.sendmsg([data], control) :]
        if data:
            self.socket.sendall(data)

    def receive(self):
        """The next reply as it came, or None if the daemon has hung up."""
        while (end := self.buffer.find(0)) < 0:
            if not (data := self.socket.recv(1 << 20)):
                return None
            self.buffer += data
        message = self.buffer[:end].decode()
        del self.buffer[: end + 1]
        return json.loads(message)

    def result(self):
        """The parameters of the next reply; an error is raised."""
        reply = self.receive()
        if reply is None:
            raise ConnectionResetError("the daemon hung up")
        if "error" in reply:
            raise VarlinkError(reply)
        return reply.get("parameters", {})

    def call(self, method, **parameters):
        self.send(method, parameters)
        return self.result()

    def watch(self, **parameters):
        """Turn the connection into a watch, and read up to the first change."""
        self.send("Watch", parameters, more=True)
        self.event("synced")
        return self

    def event(self, kind=None):
        """The next event of a watch, or the next of this kind."""
        while True:
            event = self.result()["event"]
            if kind in (None, event["kind"]):
                return event
