"""`banditd report`. It reads Redis alone, so it works while no daemon runs."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
from rich.console import RenderableType

from banditd.clock import now_ms
from banditd.commands.status import read_experiments, status_of
from banditd.errors import UserError
from banditd.experiments.entry import Entry
from banditd.report.cautions import notices_about
from banditd.report.comparison import Comparison
from banditd.report.content import HOW_TO_READ, Report, build_report, caption
from banditd.report.segments import dividing_attributes
from banditd.report.timeline import Timeline, timeline_from
from banditd.report.wording import UNITS, amount, change, signed, with_span
from banditd.store.catalog import with_lapsed
from banditd.store.connection import Store
from banditd.store.ledger import read_ledgers, to_counts
from banditd.store.shared_clock import follow_redis_clock
from banditd.tables import console, table
from banditd.terminal import plain
from banditd_schemas.config import Config
from banditd_schemas.status import ExperimentStatus


def show_report(config: Config, name: str, *, as_json: bool, html: Path | None) -> None:
    if as_json and html:
        raise UserError("give either --json or --html, not both")
    report = read_report(config, name, with_timeline=as_json or bool(html))
    if as_json:
        print(msgspec.json.format(msgspec.json.encode(report)).decode())
    elif html:
        from banditd.report.page import render_page  # only this form waits for Jinja to load

        try:
            html.write_text(render_page(report), encoding="utf-8")
        except OSError as error:
            raise UserError(f"cannot write {html}: {error.strerror}") from None
    else:
        console().print(*_render(report), sep="\n")


def read_report(config: Config, name: str, *, with_timeline: bool = True) -> Report:
    store = Store(config)
    follow_redis_clock(store)
    catalog = with_lapsed(store, read_experiments(store), [name])
    entry, now = catalog.find(name), now_ms()
    status = status_of(store, [entry])
    if name not in status.experiments:
        raise UserError(f"{name!r} has no report: its counts are unusable")
    notices = notices_about(name, status.notices, {*catalog.entries, *config.experiments})
    timeline = read_timeline(store, entry, status.experiments[name]) if with_timeline else None
    return build_report(name, status.experiments[name], notices, timeline, now)


def read_timeline(store: Store, entry: Entry, status: ExperimentStatus) -> Timeline | None:
    (ledger,) = read_ledgers(store, [entry.shown])
    return timeline_from(entry.shown, to_counts(ledger), dividing_attributes(status), now_ms())


def _render(report: Report) -> Iterator[RenderableType]:
    yield f"{report.experiment}: {report.summary}"
    yield from (f"Caution: {plain(caution)}" for caution in report.cautions)
    for answer in report.answers.values():
        yield f"\n{answer.question}"
        yield from (f"  {sentence}" for sentence in answer.sentences)
    for comparison in (report.reward, *report.metrics):
        yield from _render_comparison(comparison)
    yield f"\n{HOW_TO_READ}"


def _render_comparison(comparison: Comparison) -> Iterator[RenderableType]:
    rows = (
        (
            row.arm,
            ", ".join(comparison.remarks(row)),
            f"{row.people:,}",
            amount(row.reward),
            "" if row is comparison.control else with_span(row.lift, change),
            with_span(row.per_thousand, signed) if row.per_thousand else "",
        )
        for row in comparison.rows
    )
    total = UNITS[comparison.reward].removeprefix("in ")
    yield f"\n{caption(comparison)}"
    yield table(["arm", "", "people", total, "lift", "per 1,000 people"], rows, left=2)
    if comparison.left_out:
        yield f"Arms not shown: {comparison.left_out}. --json has them all."
