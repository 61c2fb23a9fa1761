"""Telling from its name that a column holds ids, which no model may learn from."""

import re

from firmware_bridge.channels import name_key, names_a_vehicle
from firmware_bridge.frames import Channel

_NUMBER = "(id|no|nr|num|number|index)"
_THINGS = "row|record|index|serial|trip|journey|session|visit|job|order|workorder|driver|depot|device"
_OTHER_ID = re.compile(rf"({_THINGS}){_NUMBER}?|unnamed.*")
_ID_WORD = re.compile(r"(?<![a-z])(id|uid|udi|uuid|vin)(?![a-z])")


def names_an_id(channel: Channel) -> bool:
    """A column with no name counts too, as that is how a data frame writes its index."""
    key = name_key(channel.name)
    if not key or names_a_vehicle(channel) or _OTHER_ID.fullmatch(key):
        return True
    return any(map(_ID_WORD.search, spellings_in_words(channel.name)))


def spellings_in_words(name: str) -> list[str]:
    """In lower case with spaces: `Trip_engineId` gives `trip engineid`, and then `trip engine id`."""
    spellings = name, re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return [re.sub(r"[\W_]+", " ", spelling.casefold()).strip() for spelling in spellings]
