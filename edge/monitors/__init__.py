"""Monitors turn readings into verdicts and events. They do no I/O and are handed their time."""
