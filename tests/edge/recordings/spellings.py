"""One invented survey, and the many ways in which loggers and people write it down."""

import csv
import functools
import gzip
import io
import json
import operator
from datetime import UTC, datetime, timedelta, timezone

import openpyxl
import pyarrow
from pyarrow import parquet

START_S = 1_623_765_780
MISSING_ROW = 10
_PLUME = {38: 2.4, 39: 3.0, 40: 3.6, 41: 3.0, 42: 2.4}


def survey(rows=60, lat=41.25, lon=-97.75):
    """A time, a latitude, a longitude and CH4 in ppm for each second. Each minute has one plume."""
    return [
        (START_S + row, round(lat + row * 1e-4, 6), lon, _PLUME.get(row % 60, round(2 + row * 7 % 11 / 1000, 3)))
        for row in range(rows)
    ]


def at(time_s, hours=0):
    return datetime.fromtimestamp(time_s, timezone(timedelta(hours=hours)) if hours else UTC)


def _stamps(hours, *formats):
    return lambda time_s: [at(time_s, hours).strftime(form) for form in formats]


TIMES = {
    "iso": (["time"], _stamps(0, "%Y-%m-%dT%H:%M:%SZ")),
    "epoch": (["timestamps"], lambda time_s: [time_s]),
    "epoch ms": (["Time (msec)"], lambda time_s: [time_s * 1000]),
    "epoch us": (["timestamp_us"], lambda time_s: [time_s * 10**6]),
    "gmt offset": (["GPS Time"], _stamps(2, "%a %b %d %H:%M:%S GMT+02:00 %Y")),
    "half hour offset": (["Device Time"], _stamps(5.5, "%d-%b-%Y %H:%M:%S UTC+5:30")),
    "javascript": (["date"], _stamps(-7, "%a %b %d %Y %H:%M:%S GMT-0700 (Pacific Daylight Time)")),
    "abbreviation": (["time"], _stamps(2, "%d.%m.%Y %H:%M:%S CEST")),
    "abbreviation after pm": (["time"], _stamps(-4, "%m/%d/%Y %I:%M:%S %p EDT")),
    "zone name in cell": (["time"], _stamps(-5, "%Y-%m-%d %H:%M:%S America/Chicago")),
    "offset in heading": (["Time (UTC-05:00)"], _stamps(-5, "%Y-%m-%d %H:%M:%S")),
    "offset after a comma": (["Date Time, GMT+10:00"], _stamps(10, "%m/%d/%y %I:%M:%S %p")),
    "abbreviation in heading": (["time_MDT"], _stamps(-6, "%Y-%m-%d %H:%M:%S")),
    "zone name in heading": (["Local time [Europe/Berlin]"], _stamps(2, "%Y-%m-%d %H:%M:%S")),
    "zone column": (["time", "timezone"], _stamps(9, "%Y-%m-%d %H:%M:%S", "+09:00")),
    "utc date and time": (["UTC DATE", "UTC TIME"], _stamps(0, "%Y/%m/%d", "%H:%M:%S")),
    "system date and time": (["System_Date", "System_Time"], _stamps(0, "%Y-%m-%d", "%H:%M:%S")),
    "local beside utc": (
        ["LOCAL DATE", "LOCAL TIME", "UTC DATE", "UTC TIME"],
        lambda time_s: _stamps(11, "%Y/%m/%d", "%H:%M:%S")(time_s) + _stamps(0, "%Y/%m/%d", "%H:%M:%S")(time_s),
    ),
    "german names": (["Datum", "Uhrzeit"], _stamps(0, "%d.%m.%Y", "%H:%M:%S")),
    "packed": (["DATE", "TIME"], _stamps(0, "%Y%m%d", "%H%M%S")),
    "packed in one": (["datetime"], _stamps(0, "%Y%m%d%H%M%S")),
    "seconds of the day": (["Date", "Time (s)"], lambda time_s: [f"{at(time_s):%Y-%m-%d}", time_s % 86_400]),
    "six columns": (
        ["Year", "Month", "Day", "Hour", "Minute", "Second"],
        _stamps(0, "%Y", "%m", "%d", "%H", "%M", "%S"),
    ),
    "typeset minus": (["Time (UTC − 5)"], _stamps(-5, "%Y-%m-%d %H:%M:%S")),
    "lower case abbreviation": (["time_edt"], _stamps(-4, "%Y-%m-%d %H:%M:%S")),
    "date and three columns": (["Date", "Hour", "Min", "Sec"], _stamps(0, "%d.%m.%Y", "%H", "%M", "%S")),
    "day of the year": (["Year", "DOY", "Hour", "Minute", "Second"], _stamps(0, "%Y", "%j", "%H", "%M", "%S")),
    "day under another name": (["Day", "Time"], _stamps(0, "%Y-%m-%d", "%H:%M:%S")),
    "order in heading": (["Date (ddmmyy)", "Time (hhmmss)"], _stamps(0, "%d%m%y", "%H%M%S")),
    "since a stamp": (["time (seconds since 2021-06-15 14:00:00)"], lambda time_s: [time_s - START_S + 180]),
    "spreadsheet days in a zone": (["Time (UTC+02:00)"], lambda time_s: [25_569 + (time_s + 7200) / 86_400]),
    "spreadsheet day and share": (
        ["Date", "Time"],
        lambda time_s: [25_569 + time_s // 86_400, time_s % 86_400 / 86_400],
    ),
    "minutes only": (["time"], _stamps(0, "%Y-%m-%d %H:%M")),
}


def _sided(write):
    """`write` is given a coordinate's size, its hemisphere's letter, and the digits of its whole degrees."""
    return lambda lat, lon: [*write(abs(lat), "NS"[lat < 0], 2), *write(abs(lon), "EW"[lon < 0], 3)]


def _nmea_angle(degrees, side, digits):
    return [f"{int(degrees):0{digits}}{degrees % 1 * 60:07.4f}", side]


def _dms(degrees, side, _):
    minutes, seconds = divmod(round(degrees * 3600, 2), 60)
    return [f"{minutes // 60:.0f}°{minutes % 60:02.0f}'{seconds:05.2f}\"{side}"]


_WORDS = {"N": "North", "S": "South", "E": "East", "W": "West"}
POSITIONS = {
    "signed": (["lat", "lon"], lambda lat, lon: [lat, lon]),
    "letter after": (["lat", "lon"], _sided(lambda degrees, side, _: [f"{degrees:.5f}{side}"])),
    "letter before": (["Latitude", "Longitude"], _sided(lambda degrees, side, _: [f"{side}{degrees:.5f}"])),
    "degree sign": (["LATITUDE N/S", "LONGITUDE E/W"], _sided(lambda degrees, side, _: [f"{degrees:.5f}° {side}"])),
    "letter columns": (["Latitude", "N/S", "Longitude", "E/W"], _sided(lambda degrees, side, _: [degrees, side])),
    "word columns": (["lat", "lat_hem", "lon", "lon_hem"], _sided(lambda degrees, side, _: [degrees, _WORDS[side]])),
    "degrees and minutes": (["lat", "ns", "lon", "ew"], _sided(_nmea_angle)),
    "seconds of arc": (["lat", "lon"], _sided(_dms)),
    "words in cells": (["lat", "lon"], _sided(lambda degrees, side, _: [f"{degrees:.5f} {_WORDS[side]}"])),
    "cf units": (["lat (degrees_north)", "lon (degrees_east)"], lambda lat, lon: [lat, lon]),
}
GASES = {
    "ppm": (["CH4 (ppm)"], lambda ppm: [ppm]),
    "ppb": (["ch4_ppb"], lambda ppm: [round(ppm * 1000)]),
    "unit column": (["Methane CH4", "Unit"], lambda ppm: [ppm, "ppm"]),
}
FILLS = ["", "NaN", -9999, -999, "-9999.00", -999.9, -99999, -7777, 9.96921e36]


def table(rows, time="iso", position="signed", gas="ppm", fill=None):
    """The header, then the rows. With `fill`, one row has that for its CH4."""
    (time_names, time_of), (gas_names, gas_of) = TIMES[time], GASES[gas]
    position_names, position_of = POSITIONS[position] if position else ([], lambda lat, lon: [])
    lines = [[*time_of(time_s), *position_of(lat, lon), *gas_of(ppm)] for time_s, lat, lon, ppm in rows]
    if fill is not None:
        lines[MISSING_ROW][-len(gas_names)] = fill
    return [[*time_names, *position_names, *gas_names], *lines]


def as_text(lines, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(lines)
    return text.getvalue().encode()


def as_workbook(*sheets):
    book, data = openpyxl.Workbook(write_only=True), io.BytesIO()
    for lines in sheets:
        sheet = book.create_sheet()
        for line in lines:
            sheet.append([None if cell == "" else cell for cell in line])
    book.save(data)
    return data.getvalue()


def as_parquet(lines):
    data = io.BytesIO()
    parquet.write_table(pyarrow.table(list(zip(*lines[1:], strict=True)), lines[0]), data, compression="none")
    return data.getvalue()


def as_json(lines):
    return "".join(json.dumps(dict(zip(lines[0], line, strict=True))) + "\n" for line in lines[1:]).encode()


def as_toa5(lines):
    names, units = zip(*((heading.removesuffix(")") + " (").split(" (")[:2] for heading in lines[0]), strict=True)
    return as_text(
        [
            ["TOA5", "Van", "CR1000X", "1", "Std.05", "CPU:a.CR1X", "2", "Fast"],
            names,
            units,
            ["Smp"] * len(names),
            *lines[1:],
        ]
    )


def below_a_preamble(lines):
    gases = [[name, "ppm", 100, 5] for name in ("Water vapor", "Carbon dioxide", "Methane", "Ammonia", "Ozone")]
    return as_text(
        [["Results"], ["Serial number", 1001], [], ["Gas", "Unit", "Range", "References"], *gases, [], *lines], "\t"
    )


FILES = {
    "a.csv": as_text,
    "semicolons.csv": lambda lines: as_text(lines, ";"),
    "a.csv.gz": lambda lines: gzip.compress(as_text(lines)),
    "preamble.txt": below_a_preamble,
    "a.jsonl": as_json,
    "toa5.dat": as_toa5,
    "a.xlsx": lambda lines: as_workbook([["Made by the van's logger"]], [["Survey 7"], [], *lines]),
}


def as_icartt(rows):
    head = ["Surname, Name", "Institute", "Van", "MISSION", "1, 1", "2021, 06, 15, 2021, 07, 01", "1"]
    head += ["Time_Start, seconds", "3", "1, 1, 0.1", "-9999, -9999, -1", "Latitude, degN", "Longitude, degE"]
    head += ["CH4, ppbv, Methane", "0", "2", "R0: First", "Time_Start, Latitude, Longitude, CH4"]
    body = [
        f"{time_s - START_S // 86_400 * 86_400}, {lat}, {lon}, {-1 if row == MISSING_ROW else round(ppm * 10_000)}"
        for row, (time_s, lat, lon, ppm) in enumerate(rows)
    ]
    return "\n".join([f"{len(head) + 1}, 1001", *head, *body, ""]).encode()


def as_pairs(rows):
    return b"".join(b"CH4:%.3f,Temp:24.1,Humidity:48.0\r\n" % ppm for *_, ppm in rows)


def as_long_table(rows):
    lines = [
        [time_s + turn / 2, *reading]
        for time_s, *_, ppm in rows
        for turn, reading in enumerate([("CH4", ppm, "ppm"), ("Flow", 1.5, "L/min")])
    ]
    return as_text([["time", "signal", "value", "unit"], *lines])


def as_gpx(rows):
    point = '<trkpt lat="{1}" lon="{2}"><ele>480</ele><time>{0:%Y-%m-%dT%H:%M:%SZ}</time></trkpt>\n'
    points = "".join(point.format(at(time_s), lat, lon) for time_s, lat, lon, _ in rows)
    start = '<?xml version="1.0"?>\n<gpx version="1.1" xmlns="http://www.topografix.com/GPX/1/1"><trk><trkseg>\n'
    return f"{start}{points}</trkseg></trk></gpx>\n".encode()


SENTENCES = {
    "RMC": "GPRMC,{clock},A,{position},21.6,0.0,{moment:%d%m%y},,,A",
    "RMC 4.1": "GNRMC,{clock},A,{position},21.6,0.0,{moment:%d%m%y},,,A,V",
    "GGA": "GPGGA,{clock},{position},1,09,0.9,480.0,M,-26.0,M,,",
    "GNS": "GNGNS,{clock},{position},NAN,14,0.8,480.0,-26.0,,",
    "ZDA": "GPZDA,{clock},{moment:%d,%m,%Y},00,00",
}


def as_nmea(rows, kinds, line="{}"):
    lines = []
    for time_s, lat, lon, _ in rows:
        position = ",".join(_sided(_nmea_angle)(lat, lon))
        for kind in kinds:
            body = SENTENCES[kind].format(clock=f"{at(time_s):%H%M%S}.00", position=position, moment=at(time_s))
            lines.append(line.format(f"${body}*{functools.reduce(operator.xor, body.encode()):02X}") + "\r\n")
    return "".join(lines).encode()
