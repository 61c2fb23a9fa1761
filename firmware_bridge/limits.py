"""Limits on what a line or a log may hold. Each is well above what real instruments send."""

MAX_LINE_BYTES = 65_536
MAX_COLUMNS = 2_048
MAX_BYTES_BEFORE_HEADER = 1_048_576
"""How far into a file its header may stand, below titles, banners and licence text."""

READ_BYTES = 131_072
"""The most that a decoder is fed at once, which bounds a block's memory."""
