import pytest

from tests.edge.daemon.rig import Rig


@pytest.fixture
def rig(tmp_path, monkeypatch):
    monkeypatch.setenv("ROADWATCH_STATE", str(tmp_path / "default-state"))
    with Rig(tmp_path) as made:
        yield made
