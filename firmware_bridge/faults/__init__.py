"""Seeded faults of sensors and of lines, shared by the emulator, the bench and evaluation."""
