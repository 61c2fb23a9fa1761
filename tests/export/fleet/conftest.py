import pytest

from tests.export.fleet.signing import Operator


@pytest.fixture
def operator(tmp_path):
    """A fleet whose one release is `v1`."""
    operator = Operator(tmp_path)
    operator.publish("v1")
    return operator
