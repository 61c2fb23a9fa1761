"""Bytes to frames and back: wire protocol, instrument formats, log files, serial ports and the emulator."""
