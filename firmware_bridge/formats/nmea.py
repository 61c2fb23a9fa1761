"""A GPS receiver's NMEA 0183 sentences. Each one with a position gives a frame of all that is known so far."""

import functools
import math
import re
from datetime import UTC, date, datetime, timedelta
from itertools import chain

import numpy as np
import pynmea2

from firmware_bridge.channels import POSITION
from firmware_bridge.formats.decoder import ReadOptions
from firmware_bridge.formats.lines import LineDecoder
from firmware_bridge.frames import ArrayCells, Block, Channel, Layout

LAYOUT = Layout(
    "nmea", (*POSITION, Channel("course", "deg"), Channel("altitude", "m"), Channel("satellites"), Channel("hdop"))
)
_METRES_A_SECOND_PER_KNOT = 1852 / 3600
_LONGEST_STEP_BACK = timedelta(hours=1)
_RMC_DATE = slice(8, 9)  # A short sentence has none.
# Anywhere in a line: loggers add text around a sentence, and a receiver that starts up runs them together.
# The standard allows 82 bytes, and receivers with finer positions send more.
_SENTENCE = re.compile(rb"\$[A-OQ-Z][A-Z](?:RMC|GGA|GNS|ZDA),[^$*]{0,250}(?:\*\w\w)?")


def _number(field: object) -> float:
    return math.nan if field in (None, "") else float(str(field))


@functools.lru_cache(maxsize=1)
def _day_of(field: str) -> date | None:
    """pynmea2 would parse the same date anew for each sentence, in a third of the sentence's time."""
    try:
        day: date = pynmea2.datestamp(field)
    except ValueError:
        return None
    return day


def _has_fix(sentence: pynmea2.NMEASentence) -> bool:
    """RMC's last field, the navigational status of NMEA 4.1, is V on most receivers even with a good fix."""
    if sentence.sentence_type == "RMC":
        return bool(sentence.status == "A" and sentence.mode_indicator != "N")
    if sentence.sentence_type == "GNS":  # A letter for each constellation.
        return not set(sentence.mode_indicator).isdisjoint("ADEFMPRS")
    return bool(sentence.is_valid)


class NmeaDecoder(LineDecoder):
    delimiter = b"\r\n"

    def __init__(self, options: ReadOptions | None = None) -> None:
        super().__init__(options)
        self._dated: datetime | None = None
        self._motion = math.nan, math.nan
        self._quality = math.nan, math.nan, math.nan

    def why_no_frames(self) -> str:
        return "no RMC, GGA or GNS sentence with a good checksum was found. Check the baud rate and the receiver"

    def _decode(self, lines: list[bytes]) -> list[Block]:
        seq, times_s, rows, raw = [], [], [], []
        for sentence in chain.from_iterable(map(_SENTENCE.findall, lines)):
            try:
                parsed = pynmea2.parse(sentence.decode("ascii"), check=True)
                if parsed.sentence_type == "ZDA":
                    self._take_date(parsed)
                    continue
                time_s, row = self._frame(parsed)
            except (ValueError, TypeError, AttributeError, ArithmeticError):  # pynmea2 reads fields as they are used.
                self.counts.corrupt += 1
                continue
            seq.append(self.counts.frames + self.counts.corrupt)
            self.counts.frames += 1
            times_s.append(time_s)
            rows.append(row)
            raw.append(sentence)
        return [Block(LAYOUT, seq, times_s, ArrayCells(np.array(rows)), raw)] if rows else []

    def _take_date(self, zda: pynmea2.NMEASentence) -> None:
        if zda.year and zda.timestamp:
            self._dated = datetime.combine(zda.datestamp, zda.timestamp, UTC)

    def _frame(self, sentence: pynmea2.NMEASentence) -> tuple[float | None, tuple[float, ...]]:
        if not (_has_fix(sentence) and sentence.lat and sentence.lon):  # With no fix, its clock is a guess as well.
            return None, (math.nan, math.nan, 0.0, *[math.nan] * 5)
        position, clock = (sentence.latitude, sentence.longitude, 1.0), sentence.timestamp
        if sentence.sentence_type == "RMC":
            self._motion = _number(sentence.spd_over_grnd) * _METRES_A_SECOND_PER_KNOT, _number(sentence.true_course)
            if day := _day_of("".join(sentence.data[_RMC_DATE])):
                self._dated = datetime.combine(day, clock, UTC)
        else:
            hdop = sentence.horizontal_dil if sentence.sentence_type == "GGA" else sentence.hdop
            self._quality = _number(sentence.altitude), _number(sentence.num_sats), _number(hdop)
        row = (*position, *self._motion, *self._quality)
        if self._dated is None:
            return None, row
        moment = datetime.combine(self._dated, clock, UTC)
        # Midnight may lie between them, or a whole night with the receiver off.
        moment += timedelta(days=math.ceil((self._dated - _LONGEST_STEP_BACK - moment) / timedelta(days=1)))
        self._dated = moment
        return moment.timestamp(), row
