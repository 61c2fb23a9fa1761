import msgspec
import numpy as np
import pytest

from firmware_bridge.emulator.faults import SENSOR_FAULTS, InjectedFault, distort


def distorted(values, kind, size=2.0):
    return distort(np.array(values, dtype=float), kind, size, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("kind", "expected"), [("bias", [3, 4, 5, 6]), ("drift", [1.5, 3, 4.5, 6]), ("stuck", [1, 1, 1, 1])]
)
def test_each_fault_has_its_shape(kind, expected):
    assert distorted([1, 2, 3, 4], kind).tolist() == expected


def test_noise_has_the_size_as_its_deviation():
    assert distorted(np.zeros(10_000), "noise").std() == pytest.approx(2, rel=0.03)


@pytest.mark.parametrize("rows", [1, 2, 9, 24])
def test_a_plume_reaches_its_peak_however_short_it_is(rows):
    assert distorted(np.zeros(rows), "plume").max() == 2


@pytest.mark.parametrize("kind", SENSOR_FAULTS)
def test_missing_values_stay_missing_and_the_input_is_kept(kind):
    values = np.array([np.nan, 1, 2])
    assert np.isnan(distort(values, kind, 1, np.random.default_rng(0))).tolist() == [True, False, False]
    np.testing.assert_array_equal(values, [np.nan, 1, 2])


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"kind": "drift", "column": "a"}, "needs for_s and size"),
        ({"kind": "noise", "size": 1}, "takes no size"),
        ({"kind": "silence"}, "needs for_s"),
        ({"kind": "reboot", "for_s": 1}, "takes no for_s"),
        ({"kind": "lost", "share": 5}, "<= 1"),
        ({"kind": "lost", "at_s": float("nan")}, "at_s"),
    ],
)
def test_a_fault_that_makes_no_sense_is_refused(fields, problem):
    with pytest.raises(msgspec.ValidationError, match=problem):
        msgspec.convert(fields, InjectedFault)
