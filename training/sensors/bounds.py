"""Logs that give each variable as an interval: a column of lower bounds, and one of upper bounds."""

from firmware_bridge.errors import RoadwatchError
from training.table import Table


def pair_bounds(table: Table, low_suffix: str, high_suffix: str) -> tuple[Table, tuple[str, ...]]:
    """Each variable's two columns side by side, and the variables' names. Raises RoadwatchError."""
    columns = {channel.name: column for column, channel in enumerate(table.channels)}
    stems = (name.removesuffix(low_suffix) for name in columns if name.endswith(low_suffix))
    variables = tuple(stem for stem in stems if stem + high_suffix in columns)
    if not variables:
        raise RoadwatchError(
            f"No two columns are named like A{low_suffix} and A{high_suffix}. Give their endings with --bounds."
        )
    paired = table.columns([columns[name + suffix] for name in variables for suffix in (low_suffix, high_suffix)])
    crossed = (paired.values[:, 0::2] > paired.values[:, 1::2]).any(axis=0)
    if crossed.any():
        name = variables[crossed.argmax()]
        raise RoadwatchError(f"{name}{low_suffix} is above {name}{high_suffix}. Give --bounds the lower ending first.")
    return paired, variables
