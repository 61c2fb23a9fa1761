"""The events that every fault monitor shares. A raise and its clear have the same id."""

from edge.records import Event


class FaultRaised(Event, kw_only=True):
    """Monitors subclass this to say what is at fault."""

    event: str = "fault_raised"


class FaultCleared(Event, kw_only=True):
    event: str = "fault_cleared"
