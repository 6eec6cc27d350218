"""The `banditd` command. Each subcommand imports what it needs, so that --help is instant."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from banditd.terminal import new_app, run_app

if TYPE_CHECKING:
    from banditd_schemas.config import Config

app = new_app("Multi-armed bandit experiments on your own Kafka and Redis.")

ConfigFile = Annotated[
    Path, typer.Option("--config", "-c", metavar="FILE", help="The TOML configuration.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@app.command()
def run(config: ConfigFile) -> None:
    """Run the daemon. Start up to as many as the topics have partitions."""
    from banditd.daemon.run import run

    run(_load(config))


@app.command()
def status(config: ConfigFile, as_json: AsJson = False) -> None:
    """Show arms, counts, weights, chances of being best, and regret."""
    from banditd.commands.status import show_status

    show_status(_load(config), as_json=as_json)


@app.command()
def check(config: ConfigFile) -> None:
    """Validate the file, and reach Kafka and Redis. Writes nothing."""
    from banditd.commands.check import check

    check(_load(config))


def _load(path: Path) -> "Config":
    from banditd.settings import load_config

    return load_config(path)


def main() -> None:
    run_app(app, "banditd")
