"""The `banditd-sim` command. Each subcommand imports what it needs, so that --help is instant."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from banditd.cli import AsJson, ConfigFile
from banditd.errors import UserError
from banditd.terminal import new_app, run_app
from banditd_sim.files.conventions import Dates, Decimal

app = new_app("Simulated traffic for banditd.")

Column = Annotated[
    str | None, Option(metavar="HEADING", help="Where this is in a table; '' for nowhere.")
]
DecimalMark = Annotated[Decimal | None, Option(help="Where the numbers leave it open.")]
Seed = Annotated[int, Option(min=0, help="Seeds the simulated luck.")]


@app.command()
def demo(
    brokers: Annotated[str | None, Option(help="Use this Kafka, not the built-in broker.")] = None,
    redis_url: Annotated[str | None, Option(help="Use this Redis, not a new one.")] = None,
    port: Annotated[int | None, Option(help="The daemon's HTTP port. Default: a free one.")] = None,
    keep: Annotated[bool, Option("--keep", help="Keep running at the end, until Ctrl-C.")] = False,
    seed: Seed = 0,
) -> None:
    """Start local services and a daemon, send traffic, show it live, and clean up."""
    from banditd_sim.demo.command import demo

    demo(brokers, redis_url, port, seed, keep=keep)


@app.command()
def lesson() -> None:
    """Replay the reference run of Thompson sampling. Needs no services."""
    from banditd_sim.virtual.lesson import show_lesson

    show_lesson()


@app.command()
def simulate(
    scenario: Annotated[
        str,
        Argument(help="A built-in name such as three-arm, a TOML file, or a CSV of past tests."),
    ],
    policy: Annotated[list[str] | None, Option(help="Only this policy; may be repeated.")] = None,
    runs: Annotated[
        int | None, Option(min=1, max=1_000_000, help="Default: 200, or 3 of each past test.")
    ] = None,
    seed: Seed = 0,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Draw regret and traffic.")] = None,
    as_json: AsJson = False,
    test_column: Column = None,
    arm_column: Column = None,
    impressions_column: Column = None,
    conversions_column: Column = None,
    metric_column: Column = None,
    metric: Annotated[str | None, Option(help="Only the rows of this metric.")] = None,
    decimal: DecimalMark = None,
    arms: Annotated[int | None, Option(min=2, help="Only past tests with this many arms.")] = None,
) -> None:
    """Compare policies over many seeded runs, in virtual time."""
    from banditd_sim.files.sheet import tell
    from banditd_sim.virtual.compare import simulate
    from banditd_sim.virtual.past import read_tests, simulate_past

    if Path(scenario).suffix.lower() not in (".csv", ".tsv", ".txt"):
        simulate(scenario, policy or [], runs or 200, seed, plot, as_json=as_json)
        return
    if plot:
        raise UserError("--plot needs a scenario: past tests share no time axis")
    columns = {
        "test": test_column,
        "arm": arm_column,
        "impressions": impressions_column,
        "conversions": conversions_column,
        "metric": metric_column,
    }
    tests = read_tests(Path(scenario), columns, metric, decimal, tell)
    simulate_past(Path(scenario), tests, arms, policy or [], runs or 3, seed, as_json=as_json)


@app.command()
def produce(
    scenario: Annotated[
        str, Argument(help="As for simulate; or `reference`, for the reference run's events.")
    ],
    config: ConfigFile,
    experiment: Annotated[str | None, Option(help="Default: the one with these arms.")] = None,
    rate: Annotated[float, Option(min=0.001, help="Visitors a second.")] = 1000,
    visitors: Annotated[int | None, Option(min=1, help="Default: the scenario's.")] = None,
    duplicates: Annotated[float, Option(min=0, max=1, help="Share of events sent twice.")] = 0,
    delay: Annotated[
        float | None, Option(min=0, help="Mean seconds to convert. Default: the scenario's.")
    ] = None,
    reorder: Annotated[float, Option(min=0, help="Hold each event up to this many seconds.")] = 0,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Act as a fleet of edges against a running daemon: read weights, assign, send events."""
    from msgspec.structs import replace

    from banditd.settings import load_config
    from banditd_sim.live.produce import Traffic, produce, produce_reference
    from banditd_sim.truth.scenario import load_scenario

    traffic = Traffic(rate, duplicates, reorder, seed)
    if scenario == "reference":
        produce_reference(load_config(config), experiment, traffic)
        return
    world = load_scenario(scenario)
    if visitors:
        world = replace(world, visitors=visitors, refresh=visitors)
    if delay is not None and world.shop:
        raise UserError("--delay does not apply to a shop, whose customers keep their own pace")
    if delay is not None:
        world = replace(world, delay=delay * rate / world.visitors)
    produce(world, load_config(config), experiment, traffic, as_json=as_json)


@app.command()
def replay(
    file: Annotated[
        Path, Argument(help="A table, JSON Lines, a JSON array, or text for a transform.")
    ],
    config: ConfigFile,
    experiment: Annotated[str | None, Option(help="Default: a column, or the only one.")] = None,
    arm_column: Column = None,
    converted_column: Column = None,
    unit_column: Column = None,
    timestamp_column: Column = None,
    value_column: Column = None,
    type_column: Column = None,
    experiment_column: Column = None,
    anonymous_column: Column = None,
    event_id_column: Column = None,
    decimal: DecimalMark = None,
    dates: Annotated[Dates | None, Option(help="Where the dates leave it open.")] = None,
    force: Annotated[bool, Option("--force", help="Send it even if it will not count.")] = False,
) -> None:
    """Send a log of past traffic to Kafka."""
    from banditd.settings import load_config
    from banditd_sim.replay.columns import Options
    from banditd_sim.replay.command import replay

    columns = {
        "arm": arm_column,
        "converted": converted_column,
        "unit": unit_column,
        "timestamp": timestamp_column,
        "value": value_column,
        "type": type_column,
        "experiment": experiment_column,
        "anonymous": anonymous_column,
        "event_id": event_id_column,
    }
    replay(file, load_config(config), Options(experiment, columns, decimal, dates), force=force)


def main() -> None:
    run_app(app, "banditd-sim")
