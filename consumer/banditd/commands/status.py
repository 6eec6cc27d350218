"""`banditd status`. It reads Redis alone, so it works while no daemon runs."""

from collections.abc import Iterator
from heapq import nlargest

import msgspec
from rich.console import Group

from banditd.clock import now_ms
from banditd.commands.overview import print_overview
from banditd.errors import UserError
from banditd.experiments.catalog import Catalog
from banditd.experiments.entry import Entry
from banditd.publish.analysis import Analysis
from banditd.publish.results import Results
from banditd.publish.status import build_status
from banditd.report.answers import breaches, starvation
from banditd.report.cautions import cautions, notices_about
from banditd.report.overview import (
    MOST_ARCHIVED,
    MOST_IN_FULL,
    overview,
    pipeline_lines,
    verdict_in_brief,
)
from banditd.report.segments import who_wins_where
from banditd.report.wording import amount, change, listed, percent, span, state_of
from banditd.store.allocations import read_allocations
from banditd.store.catalog import read_catalog, with_lapsed
from banditd.store.connection import Store
from banditd.store.shared_clock import follow_redis_clock
from banditd.tables import console, table
from banditd_schemas.allocation import Allocation
from banditd_schemas.config import Config
from banditd_schemas.status import ExperimentStatus, Interval, MetricStatus, Status


def read_status(store: Store) -> Status:
    catalog = read_experiments(store)
    return status_of(store, catalog.live + catalog.archived)


def read_experiments(store: Store) -> Catalog:
    catalog = read_catalog(store, Catalog())
    if not catalog.revision:
        raise UserError(f"Redis at {store.address} has no experiments yet: start `banditd run`")
    return catalog


def status_of(store: Store, entries: list[Entry]) -> Status:
    archived = Results(store).statuses([entry for entry in entries if entry.archived_ms])
    entries = [entry for entry in entries if entry.is_live]
    analysis = Analysis(store, compacting=False)
    analysis.update([entry.shown for entry in entries], now_ms())
    documents = read_allocations(store, [entry.name for entry in entries])
    allocations = {name: msgspec.json.decode(d, type=Allocation) for name, d in documents.items()}
    return build_status(
        store, entries, analysis.by_experiment, allocations, store.memory(), archived
    )


def show_status(config: Config, name: str | None = None, *, as_json: bool) -> None:
    store = Store(config)
    follow_redis_clock(store)
    catalog = read_experiments(store)
    if name is not None:
        entries = [with_lapsed(store, catalog, [name]).find(name)]
    elif as_json:
        entries = catalog.live + catalog.archived
    else:
        entries = catalog.live + nlargest(MOST_ARCHIVED, catalog.archived, lambda e: e.archived_ms)
    status = status_of(store, entries)
    if name is not None:
        names = {name, *catalog.entries, *config.experiments}
        status.notices = notices_about(name, status.notices, names)
    if as_json:
        print(msgspec.json.format(msgspec.json.encode(status)).decode())
        return
    if len(entries) > MOST_IN_FULL:
        print_overview(overview(status, {e.name: e.archived_ms for e in catalog.archived}))
        return
    out = console()
    for each, experiment in status.experiments.items():
        out.print(render_experiment(each, experiment), "")
    out.print(*pipeline_lines(status), sep="\n")


def render_experiment(name: str, experiment: ExperimentStatus) -> Group:
    state = state_of(experiment.state, experiment.winner)
    regret = experiment.regret
    rows = (
        (
            f"{arm} (retired)" if each.retired else arm,
            f"{each.impressions:,}",
            f"{each.conversions:,}",
            f"{each.reward:,.10g}",
            f"{each.mean:.4g}",
            _lift(each.lift),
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
        "lift (95%)",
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
    rows = (
        (arm, f"{each.conversions:,}", f"{each.reward:,.10g}", _lift(each.lift))
        for arm, each in metric.arms.items()
    )
    heading = f"metric {name} ({metric.better} is better)"
    if metric.guardrail is not None:
        heading += f", guardrail {percent(metric.guardrail)}"
    return Group(heading, table(["arm", "conversions", "reward", "lift (95%)"], rows))


def _lift(lift: Interval | None) -> str:
    return f"{change(lift.estimate)} ({span(lift, change)})" if lift else ""


def _remarks(experiment: ExperimentStatus) -> Iterator[str]:
    yield f"verdict: {verdict_in_brief(experiment)}"
    yield from who_wins_where(experiment)
    if experiment.verdict.starved and not experiment.winner:
        yield starvation(experiment)
    for arm, metrics in breaches(experiment).items():
        yield f"breached: {arm} is past the guardrail of {listed(metrics)}"
    yield from (f"caution: {caution}" for caution in cautions(experiment))
    if experiment.switched:
        yield f"people who saw more than one arm: {experiment.switched:,}"
    if saved := experiment.saved:
        yield f"saved against an even split: {amount(saved.estimate)} (90%: {span(saved, amount)})"
