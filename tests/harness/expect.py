"""Expectations about Varlink replies."""

import contextlib

import pytest

from .varlink import VarlinkError


@contextlib.contextmanager
def refused(name, **parameters):
    """The block must raise this error, named without its interface, with these parameters."""
    __tracebackhide__ = True
    with pytest.raises(VarlinkError) as caught:
        yield
    error = caught.value
    assert error.name.removeprefix("org.varlink.service.") == name, str(error)
    assert parameters.items() <= error.parameters.items(), str(error)


def assert_hung_up(client):
    with contextlib.suppress(ConnectionResetError):
        assert client.receive() is None
