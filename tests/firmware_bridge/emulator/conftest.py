import pytest


@pytest.fixture
def table(tmp_path):
    """A log of 100 rows, a second apart."""
    path = tmp_path / "table.csv"
    rows = (f"{1_700_000_000 + row},{2 + row / 1000},{row},{41.6 + row / 1e4},-93.6\n" for row in range(100))
    path.write_text("time,CH4 (ppm),Tank pressure [kPa],lat,lon\n" + "".join(rows))
    return path
