"""`roadwatch bench`."""

import signal
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from edge.bench.checks import judge
from edge.bench.results import Result, junit_xml, remove_earlier_report
from edge.bench.rig import run_scenario
from edge.bench.scenario import Scenario, find_scenarios, load_scenario, shipped_scenarios
from edge.commands.options import memory_budget_option
from edge.monitors.kinds import NO_BUNDLE
from firmware_bridge.errors import RoadwatchError
from firmware_bridge.files import atomic_write
from firmware_bridge.flags import PATH


def _list_shipped(context: click.Context, _option: click.Parameter, wanted: bool) -> None:
    if wanted:
        for name, path in shipped_scenarios().items():
            click.echo(f"{name:<15} {load_scenario(path).description}")
        context.exit()


@click.command()
@click.argument("names", metavar="SCENARIO...", nargs=-1, required=True)
@click.option("--bundle", type=PATH, help="The bundle to test, in place of each scenario's own.")
@click.option("--junit", metavar="FILE", type=PATH, help="Write the verdicts as JUnit XML too.")
@memory_budget_option
@click.option("--show", is_flag=True, help="Print the scenarios' files, to start your own from, and run nothing.")
@click.option(
    "--list", is_flag=True, is_eager=True, expose_value=False, callback=_list_shipped, help="List the shipped ones."
)
def bench(
    names: tuple[str, ...], bundle: Path | None, junit: Path | None, memory_budget_mib: float, show: bool
) -> None:
    """Run scenarios of faults against the real daemon, and exit non-zero unless each goes as it expects.

    A SCENARIO is a TOML file, a folder of them, the name of a shipped one, or `all` for every shipped one. Those are
    made for the bundle that `roadwatch demo --keep DIR` leaves.

    \b
    Example:
      roadwatch bench all --bundle demo.bundle
      roadwatch bench scenarios/ --bundle fleet.bundle --junit bench.xml
    """
    if junit and not show:
        remove_earlier_report(junit)
    paths = [path for name in names for path in find_scenarios(name)]
    if show:
        click.echo("\n".join(path.read_text(encoding="utf-8", errors="replace") for path in paths), nl=False)
        return
    scenarios = {path: load_scenario(path) for path in paths}
    bundles = {path: _bundle_for(path, scenario, bundle) for path, scenario in scenarios.items()}
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # A cancelled job must leave no daemon behind.
    results = []
    with ExitStack() as cleanup:
        report = cleanup.enter_context(atomic_write(junit)) if junit else None
        for path, scenario in scenarios.items():
            results.append(_result(path, scenario, bundles[path], memory_budget_mib))
            click.echo(results[-1].text())
        if report:
            report.write(junit_xml(results))
    if failed := [result.scenario for result in results if result.failures]:
        raise RoadwatchError(f"{len(failed)} of {len(results)} scenarios failed: {', '.join(failed)}.")
    click.echo(f"{len(results)} of {len(results)} scenarios passed.")


def _bundle_for(path: Path, scenario: Scenario, given: Path | None) -> Path | None:
    bundle = given or scenario.bundle
    if bundle and not bundle.is_file():
        raise RoadwatchError(f"The bundle {bundle} is not a file. Check the path.")
    untrained = {model.spec.name for model in (*NO_BUNDLE.models, *NO_BUNDLE.standby)}
    if not bundle and set(scenario.expect.monitors) - untrained:
        raise RoadwatchError(
            f"Scenario {path.stem} needs trained models. Give --bundle. For the shipped scenarios, that is "
            "DIR/demo.bundle after `roadwatch demo --keep DIR`."
        )
    return bundle


def _result(path: Path, scenario: Scenario, bundle: Path | None, memory_budget_mib: float) -> Result:
    started_s = time.monotonic()
    with TemporaryDirectory(prefix="roadwatch-bench-") as folder:
        try:
            observed = run_scenario(scenario, bundle, memory_budget_mib, Path(folder))
        except RoadwatchError as error:
            raise RoadwatchError(f"{path}: {error}") from error
    return Result(path.stem, judge(scenario.expect, observed), time.monotonic() - started_s, observed.log)
