import pytest


@pytest.fixture(scope="module", params=["trixie", "forky"])
def suite(request):
    """The Debian suite whose HTCondor is under test."""
    return request.param
