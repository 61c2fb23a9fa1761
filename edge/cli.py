"""The `roadwatch` command. It finds subcommands through entry points, and imports only the one that is called."""

import gc
import io
import logging
import os
import sys
from typing import TYPE_CHECKING, Any

import click

from firmware_bridge.errors import RoadwatchError
from firmware_bridge.platforms import is_linux

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

_ADD_TRAIN_EXTRA = 'install the train extra: pip install ".[train]"'
_NEED_LINUX = ("bench", "emulate", "install", "relearn", "run", "setup", "status", "systemd", "update", "watch")


class EntryPointGroup(click.Group):
    """A group whose commands are this package's entry points in one entry point group."""

    def __init__(self, *args: Any, entry_point_group: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._entry_point_group = entry_point_group

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(self._entry_points().names)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for entry_point in self._entry_points().select(name=cmd_name):
            try:
                command: click.Command = entry_point.load()
            except ModuleNotFoundError as error:
                if not entry_point.module.startswith(("training.", "export.")):
                    raise
                why = f"is a workstation command and needs {error.name}. To use it, {_ADD_TRAIN_EXTRA}"
                return _unavailable(cmd_name, f"To use this, {_ADD_TRAIN_EXTRA}", why)
            return command
        return None

    def _entry_points(self) -> "EntryPoints":
        from importlib.metadata import distribution

        return distribution("roadwatch").entry_points.select(group=self._entry_point_group)


class _RootGroup(EntryPointGroup):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command:
            _refuse_repeated_files(ctx, command, rest)
        return name, command, rest

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _NEED_LINUX and not is_linux():
            return _unavailable(cmd_name, "It needs Linux", "is for a gateway or its bench, and needs Linux.")
        if cmd_name != "run":
            return super().get_command(ctx, cmd_name)
        from edge.commands.run import run  # Looking up its entry point would cost the daemon 3 MiB for life.

        return run


def _refuse_repeated_files(context: click.Context, command: click.Command, arguments: list[str]) -> None:
    """click lets the last of two win, and a user who names two bundles or tracks expects both to be used."""
    if isinstance(command, click.Group):
        if arguments and (inner := command.get_command(context, arguments[0])):
            _refuse_repeated_files(context, inner, arguments[1:])
        return
    flags = [argument.partition("=")[0] for argument in arguments]
    for option in command.params:
        takes_one_file = (
            isinstance(option.type, click.Path) and isinstance(option, click.Option) and not option.multiple
        )
        if takes_one_file and sum(map(flags.count, option.opts)) > 1:
            hint = " To run several models, `roadwatch export` them into one bundle." * (option.name == "bundle")
            raise click.UsageError(f"{option.opts[-1]} is given twice, and takes one path.{hint}")


def _unavailable(name: str, short_help: str, why: str) -> click.Command:
    def refuse() -> None:
        raise RoadwatchError(f"`{name}` {why}")

    return click.Command(
        name,
        callback=refuse,
        short_help=short_help,
        add_help_option=False,
        context_settings={"ignore_unknown_options": True, "allow_extra_args": True},
    )


@click.group(
    cls=_RootGroup,
    entry_point_group="roadwatch.commands",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120, "show_default": True},
)
@click.version_option(package_name="roadwatch")
def roadwatch() -> None:
    """Watch a vehicle's serial sensors for methane leaks, air-pressure faults and faulty sensors.

    \b
    Example:
      roadwatch demo
    """
    gc.freeze()  # The command has been imported by now.
    gc.enable()


def main() -> None:
    """Run a command, and show the errors that a user can act on without a traceback."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # OpenBLAS's idle workers spin, and each costs memory.
    gc.disable()  # Imports make no garbage, and searching them for some takes a tenth of their time.
    gc.set_threshold(10_000)  # At the usual 700, every block's rows are searched for cycles that they never have.
    logging.basicConfig(format="%(message)s")
    for package in ("firmware_bridge", "edge", "training", "export"):
        logging.getLogger(package).setLevel(logging.INFO)
    if sys.stdout is None:  # Standard output was closed, and the first file opened would take its place.
        sys.stdout = open(os.devnull, "w")  # noqa: PTH123, SIM115
    elif isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="replace")  # On Windows, a pipe's code page lacks most of the world's letters.
    try:
        roadwatch(prog_name="roadwatch")
    except RoadwatchError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.filename}: {error.strerror}" if error.filename else f"Error: {error}")
