"""The `banditd` command. Each subcommand imports what it needs, so that --help is instant."""

import gc
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from banditd.errors import UserError
from banditd.terminal import new_app, run_app

if TYPE_CHECKING:
    from banditd_schemas.config import Config

app = new_app("Multi-armed bandit experiments on your own Kafka and Redis.")


def _usual_file() -> Path:
    if not (path := Path("banditd.toml")).exists():
        raise UserError("there is no ./banditd.toml: give --config FILE, or set BANDITD_CONFIG")
    return path


ConfigFile = Annotated[
    Path,
    typer.Option(
        "--config",
        "-c",
        metavar="FILE",
        envvar="BANDITD_CONFIG",
        default_factory=_usual_file,
        show_default="./banditd.toml",
        help="The TOML configuration.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@app.command()
def run(config: ConfigFile) -> None:
    """Run the daemon. Start up to as many as the topics have partitions."""
    from banditd.commands.run import run

    run(_load(config))


@app.command()
def status(
    config: ConfigFile,
    experiment: Annotated[str | None, typer.Argument()] = None,
    as_json: AsJson = False,
) -> None:
    """Show arms, counts, weights, lift, the verdict and regret; of many, a line each."""
    from banditd.commands.overview import show_stored_overview

    settings = _load(config)
    if as_json or experiment is not None or not show_stored_overview(settings):
        from banditd.commands.status import show_status

        show_status(settings, experiment, as_json=as_json)


@app.command()
def report(
    experiment: str,
    config: ConfigFile,
    as_json: AsJson = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write one HTML file, with plots.")
    ] = None,
) -> None:
    """Say which arm won, by how much, whether to stop, what it earned and whether it hurt."""
    from banditd.commands.report import show_report

    show_report(_load(config), experiment, as_json=as_json, html=html)


@app.command()
def check(
    config: ConfigFile,
    sample: Annotated[
        int, typer.Option(min=0, max=100_000, help="Records from each partition.")
    ] = 1000,
) -> None:
    """Try the file, Kafka, Redis and recent records. Writes nothing."""
    from banditd.commands.check import check

    check(_load(config), sample)


@app.command()
def apply(
    config: ConfigFile,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the difference.")] = False,
    as_json: AsJson = False,
) -> None:
    """Add or change the file's experiments on every replica, live."""
    from banditd.commands.manage import apply

    apply(_load(config), dry_run=dry_run, as_json=as_json)


@app.command()
def pause(experiment: str, config: ConfigFile) -> None:
    """Hold the weights where they are. Counting goes on."""
    from banditd.commands.manage import pause

    pause(_load(config), experiment)


@app.command()
def resume(experiment: str, config: ConfigFile) -> None:
    """Undo pause or conclude."""
    from banditd.commands.manage import resume

    resume(_load(config), experiment)


@app.command()
def conclude(experiment: str, arm: str, config: ConfigFile) -> None:
    """Send all traffic to one arm. Counting goes on."""
    from banditd.commands.manage import conclude

    conclude(_load(config), experiment, arm)


@app.command()
def recount(
    experiment: str,
    config: ConfigFile,
    wait: Annotated[bool, typer.Option(help="Wait until the new counts are in place.")] = True,
    partial: Annotated[
        bool, typer.Option("--partial", help="Go on even if Kafka lacks records that were counted.")
    ] = False,
) -> None:
    """Count an experiment again from Kafka, by the file's definition."""
    from banditd.commands.recount import recount

    recount(_load(config), experiment, wait=wait, partial=partial)


@app.command()
def export(
    config: ConfigFile,
    experiment: Annotated[str | None, typer.Argument()] = None,
    by: Annotated[
        Literal["day", "hour"] | None, typer.Option(help="Give whole UTC days or hours.")
    ] = None,
) -> None:
    """Print counts per period and arm as CSV."""
    from banditd.commands.export import export

    export(_load(config), experiment, by)


@app.command()
def delete(
    experiment: str,
    config: ConfigFile,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Remove an experiment, its counts and its allocation."""
    from banditd.commands.manage import delete

    question = "This removes its counts for good. Type the experiment's name to go on"
    delete(_load(config), experiment, lambda: yes or typer.prompt(question) == experiment)


@app.command()
def skip_lost(config: ConfigFile) -> None:
    """Go on past records that Kafka no longer has."""
    from banditd.commands.skip import skip_lost

    skip_lost(_load(config))


def _load(path: Path) -> "Config":
    from banditd.settings import load_config

    return load_config(path)


def main() -> None:
    gc.set_threshold(100_000)  # above what imports or a batch make, none of which is garbage
    try:
        run_app(app, "banditd")
    finally:
        gc.freeze()  # or Python searches every object for garbage as it exits
