from itertools import permutations

import numpy as np
import pytest

from edge.daemon.config import source_settings
from edge.scoring.binding import Selection
from firmware_bridge.channels import CH4
from firmware_bridge.logs import Log
from tests.firmware_bridge.formats.test_text import fed
from tests.support import public_data

STOCK = ("CO2", "CO2_dry", "CH4", "CH4_dry", "H2O")


def methane_read(columns, rows):
    """Each row's CH4, and the doubt that was raised."""
    settings = source_settings(
        {"port": "port", "format": "csv", "columns": ["time", *columns], "units": {"CH4": "ppm"}}
    )
    lines = [",".join(map(str, [1_700_000_000 + second, *row])) + "\n" for second, row in enumerate(rows)]
    [block] = fed(settings.decoder(), "".join(lines).encode())
    selection = Selection([CH4], block.layout, settings.facts)
    return selection.read(block)[:, 0], selection.unit_doubt


def air(water_percent, ch4=1.987):
    dry = 1 / (1 - water_percent / 100)
    return [412.1, 412.1 * dry, ch4, ch4 * dry, water_percent]


@pytest.mark.parametrize("water_percent", [0.81, 1.64, 2.9])
def test_no_order_of_a_stock_picarros_columns_lets_another_gas_pass(water_percent):
    for columns in permutations(STOCK):
        ch4, doubt = methane_read(columns, [air(water_percent)] * 30)
        if "CH4" not in STOCK[columns.index("CH4")]:
            assert np.isnan(ch4).all(), columns
            assert "wrong order" in doubt
    assert methane_read(STOCK, [air(water_percent)] * 30)[0].tolist() == [1.987] * 30


@pytest.mark.parametrize("ppm", [3.5, 44.2, 350.5, 650.2, 2400.1])
def test_a_start_inside_a_real_leak_is_believed_on_a_humid_day(ppm):
    assert methane_read(STOCK, [air(2.1, ppm)] * 5)[0].tolist() == [ppm] * 5
    assert methane_read(["CH4", "latitude", "longitude"], [[ppm, 48.85, 2.35]] * 5)[0].tolist() == [ppm] * 5


def test_after_clean_air_nothing_is_doubted():
    ch4, doubt = methane_read(STOCK, [air(2.1)] * 20 + [air(2.1, 415.0)] * 50)
    assert (ch4[-1], doubt) == (415.0, None)


def test_a_real_picarro_whose_wet_and_dry_readings_come_apart_is_believed():
    [block] = Log(public_data("instruments/picarro_g2301.dat"))
    names = [channel.name for channel in block.layout.channels]
    ch4, doubt = methane_read(STOCK, block.cells.numbers(tuple(map(names.index, STOCK))).tolist())
    assert doubt is None
    assert not np.isnan(ch4).any()
