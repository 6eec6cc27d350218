"""What would a bandit have saved us? Replays past tests, taking their observed rates as true."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from banditd.errors import UserError
from banditd_schemas.limits import MAX_ARMS
from banditd_schemas.names import folded
from banditd_sim.files.conventions import Decimal
from banditd_sim.files.headings import PAST_TESTS
from banditd_sim.files.numbers import Counts
from banditd_sim.files.sheet import BadCell, Chosen, Sheet
from banditd_sim.progress import progress_bar
from banditd_sim.truth.scenario import Arm, Scenario
from banditd_sim.truth.world import World
from banditd_sim.virtual.compare import Summary, experiments_of, report
from banditd_sim.virtual.play import play
from banditd_sim.virtual.strategy import Banditd

REFRESHES = 100
_TOTAL = re.compile(
    r"(grand |sub)?totals?(:.*)?|gesamt(ergebnis)?|summe"
)  # a spreadsheet's own row
_EVERY = re.compile(rf"{_TOTAL.pattern}|\(?all\)?( users| devices| visitors)?|overall")


@dataclass
class _Rows:
    """The rows of one arm of one test."""

    parts: list[tuple[int, int]] = field(default_factory=list)  # impressions and conversions
    totals: list[tuple[int, int]] = field(default_factory=list)  # such as the device "All"
    labels: set[tuple[str, ...]] = field(default_factory=set)  # their words in unused columns

    @property
    def counts(self) -> np.ndarray:
        return np.array(self.parts or self.totals).sum(axis=0)  # type: ignore[no-any-return]

    @property
    def repeats_people(self) -> bool:
        same_people = len({impressions for impressions, _ in self.parts}) == 1
        return same_people and len(self.labels) > 1


def read_tests(
    path: Path,
    chosen: Chosen,
    metric: str | None = None,
    decimal: Decimal | None = None,
    tell: Callable[[str], None] = lambda _: None,
) -> list[np.ndarray]:
    """Per test, (arm, [impressions, conversions]). Rows of the same test and arm add up."""
    sheet = Sheet.of_csv(path, PAST_TESTS, chosen)
    sheet.require("arm", "impressions", "conversions", *(["metric"] if metric else []))
    for remark in sheet.describe():
        tell(remark)
    if "test" not in sheet.places:
        tell("no column of tests, so the file is one test")
    tests = _group(sheet, metric, decimal, tell)
    for arms in tests:
        if chosen.get("metric") is None and all(rows.repeats_people for rows in arms):
            raise UserError(
                f"{path}: each arm has several rows with the same impressions, as different"
                " metrics do: give --metric-column and --metric, or --metric-column '' to add them"
            )
        if any(rows.totals and tuple(rows.counts) not in rows.totals for rows in arms):
            raise UserError(
                f"{path}: an arm has a row for a total or for 'all' that is not the sum of its"
                " other rows: keep one kind"
            )
    if any(len(rows.parts) > 1 for arms in tests for rows in arms):
        tell("rows of the same test and arm are added up")
    return [np.array([rows.counts for rows in arms if rows.counts[0]]) for arms in tests]


def _group(
    sheet: Sheet, metric: str | None, decimal: Decimal | None, tell: Callable[[str], None]
) -> list[list[_Rows]]:
    places, mark = sheet.places, decimal.mark if decimal else None
    readers = [(places[f], Counts(sheet, f, mark)) for f in ("impressions", "conversions")]
    unused, breakdowns = list(sheet.unused), _breakdowns(sheet)
    tests: defaultdict[str, defaultdict[str, _Rows]] = defaultdict(lambda: defaultdict(_Rows))
    metrics: dict[str, str] = {}
    empty = 0
    for line, cells in sheet.table:
        test = folded(cells[places["test"]]) if "test" in places else "the only one"
        arm = folded(cells[places["arm"]])
        is_total = any(_EVERY.fullmatch(folded(cells[place])) for place in breakdowns)
        if _TOTAL.fullmatch(test) or _TOTAL.fullmatch(arm) or (is_total and not arm):
            continue
        if "metric" in places:
            name = cells[places["metric"]]
            metrics.setdefault(folded(name), name)
            if metric and folded(name) != folded(metric):
                continue
        try:
            impressions, conversions = (counts.count(cells[at]) for at, counts in readers)
            if impressions is None and conversions is None:
                empty += 1
                continue
            if not (test and arm):
                raise BadCell("the test or the arm is empty; remove any notes")
            if impressions is None or conversions is None:
                raise BadCell("one of the two counts is empty; write 0 if there were none")
            if conversions > impressions:
                raise BadCell("there are more conversions than impressions")
        except BadCell as cause:
            raise sheet.refusal(line, cause) from None
        rows = tests[test][arm]
        (rows.totals if is_total else rows.parts).append((impressions, conversions))
        if not is_total and len(rows.labels) < 2:
            rows.labels.add(tuple(cells[at] for at in unused if cells[at][:1].isalpha()))
    if folded(metric) not in metrics if metric else len(metrics) > 1:
        raise UserError(
            f"{sheet.table.path} has the metrics {[*metrics.values()][:20]}, which do not add up:"
            " choose one with --metric"
        )
    if empty:
        tell(f"rows with no figures are left out: {empty:,}")
    return [list(arms.values()) for arms in tests.values()]


def _breakdowns(sheet: Sheet) -> set[int]:
    """The unused columns that have both totals and parts."""
    unused = list(sheet.unused)
    kinds = {
        (place, bool(_EVERY.fullmatch(folded(cells[place]))))
        for _, cells in sheet.table
        for place in unused
    }
    return {place for place in unused if {(place, True), (place, False)} <= kinds}


def worlds_of(tests: list[np.ndarray], runs: int) -> list[World]:
    """One for each number of arms, in which each test is `runs` neighbouring runs."""
    worlds = []
    for arm_count in sorted({len(test) for test in tests}):
        counts = np.repeat([test for test in tests if len(test) == arm_count], runs, axis=0)
        rates = counts[..., 1] / counts[..., 0]
        scenario = Scenario({str(i): Arm() for i in range(arm_count)}, REFRESHES, refresh=1)
        worlds.append(World(scenario, rates, rates, counts[..., 0].sum(axis=1)))
    return worlds


def simulate_past(
    path: Path,
    every: list[np.ndarray],
    arms: int | None,
    policies: list[str],
    runs: int,
    seed: int,
    *,
    as_json: bool,
) -> None:
    tests = [test for test in every if 2 <= len(test) <= MAX_ARMS and arms in (None, len(test))]
    if not tests:
        raise UserError(f"{path} has no test with {arms or 'two or more'} arms")
    worlds = worlds_of(tests, runs)
    regrets = defaultdict(list)
    policy_count = len(experiments_of(worlds[0].scenario, policies))
    with progress_bar("replaying", len(tests) * runs * policy_count) as advance:
        for world in worlds:
            for label, experiment in experiments_of(world.scenario, policies).items():
                outcome = play(world, partial(Banditd, experiment), seed, advance)
                regrets[label].append(outcome.regret.reshape(-1, runs).mean(axis=1))
    summaries = {label: Summary.of(np.concatenate(parts)) for label, parts in regrets.items()}
    title = f"Expected conversions lost per test, over {len(tests):,} of {len(every):,} tests"
    report(title, {"tests": len(tests), "runs": runs, "seed": seed}, summaries, as_json=as_json)
    if not as_json and "fixed" in summaries:
        print()
        even = summaries.pop("fixed").mean
        for label, summary in summaries.items():
            saved = (even - summary.mean) * len(tests)
            print(f"{label} would have saved {saved:,.0f} conversions against an even split")
        print("Observed rates are taken as true, which overstates the gaps between arms.")
