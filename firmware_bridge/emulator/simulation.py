"""A made-up vehicle, for the demo and the bench: a methane analyser, a brake controller and an engine.

The numbers are plausible and seeded. They are no evidence of how a model does on real data.
"""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.random import Generator

from firmware_bridge.emulator.faults import distort
from firmware_bridge.files import atomic_write
from firmware_bridge.frames import Floats

Columns = dict[str, Floats]
SimulatedDevice = Literal["analyser", "brakes", "engine", "vehicle"]

PERIOD_S = 0.5
DRIVE_S = 240
PLUME_S, APS_FAULT_S, DRIFT_S = (45, 57), (85, 115), (145, DRIVE_S)
"""Each thing goes wrong in `drive.csv` between these seconds from its start."""
DRIFTING_SENSOR = "manifold_kpa"

_DAY_S = 86_400
_FIRST_DAY_S = datetime(2025, 3, 10, 9, tzinfo=UTC).timestamp()
_SURVEY_DAYS, _SURVEY_ROWS_A_DAY = 4, 1_700
DRIVE_START_S = _FIRST_DAY_S + 7 * _DAY_S
_ENGINE_ROWS, _WORKSHOP_ROWS = 7_200, 3_000

_ORIGIN_DEG = 41.6005, -93.6091
_METRES_A_DEGREE = 111_320
_CORNERS_M = np.array([(0, 0), (420, 0), (420, 160), (660, 160), (660, 480), (180, 480), (180, 320), (0, 320), (0, 0)])
_CORNER_AT_M = np.concatenate([[0], np.cumsum(np.abs(np.diff(_CORNERS_M, axis=0)).sum(axis=1))])
_LEAKS = ((260, 0.45), (700, 3.2), (1_390, 0.9), (1_900, 0.3))
"""Each leak has a place along the loop, in metres, and a usual peak above the background, in ppm."""

# Each counter has a usual reading, and a strength with which its logarithm follows a leak in the air system.
_COUNTERS = {
    "compressor_duty": (28, 0.9),
    "compressor_starts": (140, 1.1),
    "compressor_run_s": (2_400, 0.9),
    "tank_refills": (90, 1.0),
    "dryer_purges": (75, 0.8),
    "low_pressure_warnings": (2, 1.6),
    "overnight_drop": (30, 1.3),
    "recharge_time": (45, 0.7),
    "brake_applications": (900, 0),
    "parking_brake_sets": (24, 0),
    "gear_changes": (1_500, 0),
    "clutch_presses": (1_100, 0),
    "suspension_levellings": (60, 0.3),
    "trailer_couplings": (4, 0),
    "retarder_uses": (210, 0),
    "abs_events": (6, 0),
    "door_cycles": (40, 0),
    "cold_starts": (9, 0),
    "idle_minutes": (180, 0),
    "distance_km": (1_300, 0),
}


def write_logs(folder: Path, seed: int = 0) -> None:
    """Write `survey.dat`, `workshop.csv` and `engine.csv` to train on, and `drive.csv`, in which three things fail."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    _write_survey(folder / "survey.dat", rng)
    _write_workshop(folder / "workshop.csv", rng)
    engine = _engine(rng, _ENGINE_ROWS, wander=1.0)
    _write_csv(folder / "engine.csv", {"time": _times_s(_FIRST_DAY_S, _ENGINE_ROWS), **engine})

    air_leak = np.zeros(round(DRIVE_S / PERIOD_S))
    air_leak[_rows(APS_FAULT_S)] = 1.3
    drive = _drive("vehicle", rng, air_leak)
    drive["CH4 (ppm)"][_rows(PLUME_S)] = distort(drive["CH4 (ppm)"][_rows(PLUME_S)], "plume", 4.2, rng)
    drive[DRIFTING_SENSOR][_rows(DRIFT_S)] = distort(drive[DRIFTING_SENSOR][_rows(DRIFT_S)], "drift", 30, rng)
    _write_csv(folder / "drive.csv", drive)


def write_healthy_log(path: Path, device: SimulatedDevice, duration_s: float, seed: int = 0) -> None:
    """Write a table of one device, or of the whole vehicle, on a drive where nothing goes wrong."""
    rng = np.random.default_rng([seed, 1])  # The extra seed keeps these rows apart from the training logs.
    _write_csv(path, _drive(device, rng, air_leak=np.zeros(max(round(duration_s / PERIOD_S), 1))))


def _drive(device: SimulatedDevice, rng: Generator, air_leak: Floats) -> Columns:
    rows = len(air_leak)
    time_s = _times_s(DRIVE_START_S, rows)
    columns = {"time": time_s}
    if device in ("analyser", "vehicle"):
        analyser = _analyser(rng, time_s, background_ppm=1.97, leaks=())
        columns |= {"CH4 (ppm)" if name == "CH4" else name: values for name, values in analyser.items()}
    if device in ("brakes", "vehicle"):
        columns |= _counters(air_leak, usage=np.zeros(rows), scatter=lambda: 0.05 * _smooth(rng, rows, 40))
    if device in ("engine", "vehicle"):
        columns |= _engine(rng, rows, wander=0.0)
    return columns


def _rows(window_s: tuple[int, int]) -> slice:
    return slice(round(window_s[0] / PERIOD_S), round(window_s[1] / PERIOD_S))


def _times_s(start_s: float, rows: int) -> Floats:
    return start_s + PERIOD_S * np.arange(rows, dtype=np.float64)


def _smooth(rng: Generator, rows: int, span_rows: int) -> Floats:
    """Return noise of unit variance that changes over about `span_rows`."""
    kernel = np.hanning(2 * span_rows + 1)
    return np.convolve(rng.normal(size=rows + 2 * span_rows), kernel / np.linalg.norm(kernel), mode="valid")


def _analyser(rng: Generator, time_s: Floats, background_ppm: float, leaks: Iterable[tuple[float, float]]) -> Columns:
    """Return the columns of a Picarro with a GPS receiver and a wind sensor, driven round a loop of streets."""
    rows = len(time_s)

    def wavering(mean: float, sd: float, span_rows: int) -> Floats:
        return mean + sd * (_smooth(rng, rows, span_rows) + rng.normal(0, 0.2, rows))

    speed = np.clip(wavering(9, 1.5, 40), 3, None)
    lap, along_m = np.divmod(np.cumsum(speed) * PERIOD_S, _CORNER_AT_M[-1])
    east_m, north_m = (np.interp(along_m, _CORNER_AT_M, axis) + wavering(0, 1, 20) for axis in _CORNERS_M.T)
    street = np.diff(_CORNERS_M, axis=0)[_CORNER_AT_M.searchsorted(along_m, side="right") - 1]
    heading = np.arctan2(street[:, 0], street[:, 1]) + wavering(0, 0.03, 6)
    wind_n, wind_e = wavering(rng.normal(0, 1.5), 0.8, 60), wavering(rng.normal(0, 1.5), 0.8, 60)

    ch4 = wavering(background_ppm, 0.012, 80)
    for at_m, peak_ppm in leaks:
        gust = rng.lognormal(0, 0.25, int(lap[-1]) + 1)[lap.astype(int)]
        ch4 += peak_ppm * gust * np.exp(-0.5 * ((along_m - at_m) / 11) ** 2)

    days = (time_s - datetime(2025, 1, 1, tzinfo=UTC).timestamp()) / _DAY_S
    box_c = wavering(0, 0.004, 50)
    return {
        "FRAC_DAYS_SINCE_JAN1": days,
        "FRAC_HRS_SINCE_JAN1": days * 24,
        "JULIAN_DAYS": days + 1,
        "ALARM_STATUS": np.zeros(rows),
        "INST_STATUS": np.full(rows, 963.0),
        "CavityPressure": wavering(140, 0.02, 2),
        "CavityTemp": wavering(45, 0.004, 50),
        "DasTemp": wavering(36 + rng.normal(0, 1), 0.6, 300),
        "EtalonTemp": wavering(44.72, 0.002, 30) + box_c,
        "WarmBoxTemp": wavering(45, 0.002, 30) + box_c,
        "species": np.full(rows, 2.0),
        "MPVPosition": np.zeros(rows),
        "OutletValve": wavering(28_000, 25, 30) - 3 * speed,
        **{unmeasured: np.zeros(rows) for unmeasured in ("solenoid_valves", "CO2", "CO2_dry")},
        "CH4": ch4,
        **{unmeasured: np.zeros(rows) for unmeasured in ("CH4_dry", "H2O")},
        "GPS_ABS_LAT": _ORIGIN_DEG[0] + north_m / _METRES_A_DEGREE,
        "GPS_ABS_LONG": _ORIGIN_DEG[1] + east_m / (_METRES_A_DEGREE * np.cos(np.radians(_ORIGIN_DEG[0]))),
        "GPS_FIT": np.full(rows, 2.0),
        "WS_WIND_LON": speed + wind_n * np.cos(heading) + wind_e * np.sin(heading),
        "WS_WIND_LAT": wind_e * np.cos(heading) - wind_n * np.sin(heading),
        "WS_COS_HEADING": np.cos(heading),
        "WS_SIN_HEADING": np.sin(heading),
        "WIND_N": wind_n,
        "WIND_E": wind_e,
        "WIND_DIR_SDEV": np.abs(wavering(35, 10, 100)),
        "WS_ROTATION": wavering(-2, 0.3, 200),
        "CAR_SPEED": speed,
    }


def _counters(air_leak: Floats, usage: Floats, scatter: Callable[[], Floats]) -> Columns:
    """Return a week's counts from the brake controller. All rise with use, and some with a leak."""
    return {
        name: np.round(usual * np.exp(usage + response * air_leak + scatter()))
        for name, (usual, response) in _COUNTERS.items()
    }


def _engine(rng: Generator, rows: int, wander: float) -> Columns:
    """Simulate six sensors that follow the pedal and the gear. `wander` is how much weather and warmth shift them."""
    load = (1 + np.sin(1.2 * _smooth(rng, rows, 16))) / 2
    revs = 0.35 * load + 0.65 * (1 + np.sin(1.2 * _smooth(rng, rows, 24))) / 2
    rpm = 800 + 2_400 * revs
    manifold_kpa = 35 + 110 * (1 - np.exp(-2 * load)) * (0.75 + 0.25 * revs)
    air_flow = rpm * manifold_kpa / 4_200
    true_and_sd = {
        "engine_rpm": (rpm, 12),
        "throttle_pct": (8 + 80 * load, 0.5),
        "manifold_kpa": (manifold_kpa, 0.6),
        "air_flow (g/s)": (air_flow, 0.5),
        "fuel_flow (L/h)": (air_flow * (0.16 + 0.14 * load**2), 0.15),
        "oil_pressure_kpa": (150 + 300 * np.tanh(1.6 * revs), 2),
    }
    return {
        name: np.round(true + sd * (rng.normal(size=rows) + wander * _smooth(rng, rows, 60)), 3)
        for name, (true, sd) in true_and_sd.items()
    }


def _write_survey(path: Path, rng: Generator) -> None:
    lines: list[tuple[str, ...]] = []
    for day in range(_SURVEY_DAYS):
        time_s = _times_s(_FIRST_DAY_S + day * _DAY_S + rng.integers(0, 7_200), _SURVEY_ROWS_A_DAY)
        columns = _analyser(rng, time_s, background_ppm=rng.normal(1.97, 0.03), leaks=_LEAKS)
        moments = [datetime.fromtimestamp(second, UTC) for second in time_s]
        cells = {name: _texts(values) for name, values in columns.items()}
        table = {
            "DATE": [f"{moment:%Y-%m-%d}" for moment in moments],
            "TIME": [moment.time().isoformat("milliseconds") for moment in moments],
            **{name: cells.pop(name) for name in list(cells)[:3]},
            "EPOCH_TIME": [f"{second:.3f}" for second in time_s],
            **cells,
        }
        lines += zip(*table.values(), strict=True)
    _write(path, ("".join(f"{cell:<21} " for cell in line) for line in [tuple(table), *lines]))


def _write_workshop(path: Path, rng: Generator) -> None:
    """Write a row for each visit of a truck, labelled `pos` where the air system was at fault."""
    rows = _WORKSHOP_ROWS
    faulty = rng.random(rows) < 0.06
    air_leak = np.where(faulty, rng.normal(1, 0.25, rows), np.abs(rng.normal(0, 0.2, rows)))
    counters = _counters(air_leak, usage=rng.normal(0, 0.4, rows), scatter=lambda: rng.normal(0, 0.3, rows))
    for values in counters.values():
        values[rng.random(rows) < rng.uniform(0, 0.1)] = np.nan
    table = {"class": ["pos" if fault else "neg" for fault in faulty]}
    table |= {name: _texts(values) for name, values in counters.items()}
    _write(path, map(",".join, [table, *zip(*table.values(), strict=True)]))


def _write_csv(path: Path, columns: Columns) -> None:
    _write(path, map(",".join, [columns, *zip(*map(_texts, columns.values()), strict=True)]))


def _texts(values: Floats) -> list[str]:
    return [f"{value:.13g}".replace("nan", "na") for value in values.round(7).tolist()]


def _write(path: Path, lines: Iterable[str]) -> None:
    with atomic_write(path) as file:
        file.writelines(f"{line}\n".encode() for line in lines)
