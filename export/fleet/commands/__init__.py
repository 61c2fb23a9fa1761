"""`roadwatch fleet`: publish bundles to a fleet, and see what its vehicles report."""

import click

from export.fleet.commands import access, alarms, keys, releases, reports


@click.group(commands=[*keys.COMMANDS, *releases.COMMANDS, *reports.COMMANDS, *alarms.COMMANDS, *access.COMMANDS])
def fleet() -> None:
    """Roll signed releases out to a fleet by stages, and see and label the alarms that its vehicles raise.

    \b
    Example:
      roadwatch fleet init repo --keys keys
      roadwatch fleet publish repo fleet.bundle --keys keys
    """
