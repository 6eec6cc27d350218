"""`banditd status`. It reads Redis alone, so it works while no daemon runs."""

from collections.abc import Iterator

import msgspec
from rich.console import Group

from banditd.clock import now_ms
from banditd.errors import UserError
from banditd.experiments.catalog import Catalog
from banditd.publish.analysis import Analysis
from banditd.publish.status import build_status
from banditd.store.allocations import read_allocations
from banditd.store.catalog import read_catalog
from banditd.store.connection import Store
from banditd.tables import console, table
from banditd_schemas.allocation import Allocation
from banditd_schemas.config import Config
from banditd_schemas.status import ExperimentStatus, MetricStatus, Status


def read_status(store: Store) -> Status:
    catalog = read_catalog(store, Catalog())
    if not catalog.revision:
        raise UserError(f"Redis at {store.address} has no experiments yet: start `banditd run`")
    analysis = Analysis(store, compacting=False)
    analysis.update(catalog.shown, now_ms())
    documents = read_allocations(store, list(catalog.entries))
    allocations = {name: msgspec.json.decode(d, type=Allocation) for name, d in documents.items()}
    return build_status(store, catalog.live, analysis.findings, allocations, store.memory())


def show_status(config: Config, *, as_json: bool) -> None:
    status = read_status(Store(config))
    if as_json:
        print(msgspec.json.format(msgspec.json.encode(status)).decode())
        return
    out = console()
    for name, experiment in status.experiments.items():
        out.print(render_experiment(name, experiment), "")
    counts = msgspec.structs.asdict(status.events)
    out.print("events: " + ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items()))
    for reason, count in status.rejected_by_reason.items():
        if count:
            out.print(f"rejected as {reason}: {count:,}")
    for notice in status.notices:
        out.print(f"notice: {notice}")


def render_experiment(name: str, experiment: ExperimentStatus) -> Group:
    state = f"concluded on {experiment.winner}" if experiment.winner else experiment.state
    regret = experiment.regret
    rows = (
        (
            f"{arm} (retired)" if each.retired else arm,
            f"{each.impressions:,}",
            f"{each.conversions:,}",
            f"{each.reward:,.10g}",
            f"{each.mean:.4g}",
            f"{each.prob_best:.1%}",
            f"{each.expected_loss:.2g}",
            f"{each.weight:.2%}",
        )
        for arm, each in experiment.arms.items()
    )
    headings = [
        "arm",
        "impressions",
        "conversions",
        "reward",
        "mean",
        "P(best)",
        "exp. loss",
        "weight",
    ]
    return Group(
        f"{name}: {experiment.policy}, {state}",
        table(headings, rows),
        *(_render_metric(metric, each) for metric, each in experiment.metrics.items()),
        *_remarks(experiment),
        f"estimated regret {regret.estimate:,.1f} (90%: {regret.lower:,.1f} to {regret.upper:,.1f})"
        f"; an even split: {regret.even_split:,.1f}",
    )


def _render_metric(name: str, metric: MetricStatus) -> Group:
    rows = ((arm, f"{a.conversions:,}", f"{a.reward:,.10g}") for arm, a in metric.arms.items())
    heading = f"metric {name} ({metric.better} is better)"
    return Group(heading, table(["arm", "conversions", "reward"], rows))


def _remarks(experiment: ExperimentStatus) -> Iterator[str]:
    if history := experiment.history:
        doing = "recounting (these are the old counts)" if history.recount else "reading history"
        yield f"{doing}: {history.records_read:,} of {history.records:,} records"
    if experiment.switched:
        yield f"trials that saw more than one arm: {experiment.switched:,}"
