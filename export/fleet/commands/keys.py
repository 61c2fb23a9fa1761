"""`fleet init`, `renew` and `rotate`: the repository's keys and dates."""

from pathlib import Path

import click

from export.fleet.commands.options import keys_option, repo_argument
from export.fleet.keys import Keys
from export.fleet.publisher import DEFAULT_DAYS, ONLINE_ROLES, create_repository, open_publisher
from firmware_bridge.flags import PATH

_DAYS = click.IntRange(1, 3650)
_root_keys_option = click.option(
    "--root-keys", metavar="DIR", type=PATH, help="The root key's folder, if it is kept apart.  [default: --keys]"
)


@click.command()
@repo_argument
@keys_option
@_root_keys_option
@click.option("--days", metavar="N", type=_DAYS, default=DEFAULT_DAYS, help="How long the metadata lasts.")
def init(repo: Path, keys: Path, root_keys: Path | None, days: int) -> None:
    """Make a fleet's repository and its keys.

    \b
    Example:
      roadwatch fleet init repo --keys keys --root-keys /media/safe/root
    """
    create_repository(repo, Keys(keys, root_keys), days)
    click.echo(f"Made {repo}. Serve it as it is, and give each vehicle {repo / 'root.json'}.")
    click.echo(f"Keep {root_keys or keys}/root-*.pem offline, with a backup: it alone can replace the other keys.")


@click.command()
@repo_argument
@keys_option
@_root_keys_option
@click.option("--days", metavar="N", type=_DAYS, help="How long the metadata lasts from now on.  [default: as before]")
def renew(repo: Path, keys: Path, root_keys: Path | None, days: int | None) -> None:
    """Sign the same plan with a later expiry date. Run it weekly.

    \b
    Example:
      roadwatch fleet renew repo --keys keys
    """
    with open_publisher(repo, Keys(keys, root_keys)) as publisher:
        publisher.renew(days)
        click.echo(f"Renewed until {min(publisher.published.expiries.values()):%Y-%m-%d}.")


@click.command()
@repo_argument
@keys_option
@_root_keys_option
@click.option(
    "--role",
    "roles",
    type=click.Choice(["root", *ONLINE_ROLES]),
    multiple=True,
    default=ONLINE_ROLES,
    help="A role whose key to replace.",
)
def rotate(repo: Path, keys: Path, root_keys: Path | None, roles: tuple[str, ...]) -> None:
    """Replace keys that are old, lost or stolen. It needs the root key, and vehicles follow by themselves.

    \b
    Example:
      roadwatch fleet rotate repo --keys keys --root-keys /media/safe/root
    """
    with open_publisher(repo, Keys(keys, root_keys)) as publisher:
        publisher.rotate(set(roles))
    version = publisher.published.root.version
    click.echo(f"Replaced the keys of {', '.join(roles)}. The root is now version {version}.")


COMMANDS = (init, renew, rotate)
