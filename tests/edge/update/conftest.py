import pytest

from tests.edge.update.rig import prove
from tests.edge.update.server import serve
from tests.export.fleet.signing import Operator


@pytest.fixture
def state(tmp_path):
    """A state folder in which the bundle `old` is active and proven."""
    prove(tmp_path / "state", "old")
    return tmp_path / "state"


@pytest.fixture
def operator(tmp_path):
    """A fleet whose one release is `old`."""
    operator = Operator(tmp_path)
    operator.publish("old")
    return operator


@pytest.fixture
def server(operator, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serve(operator.repo) as server:
        yield server
