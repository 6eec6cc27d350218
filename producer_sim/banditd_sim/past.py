"""What would a bandit have saved us? Replays past tests, taking their observed rates as true."""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from banditd.errors import UserError
from banditd_schemas.limits import MAX_ARMS
from banditd_sim.compare import Summary, experiments_of, progress_bar, report
from banditd_sim.scenario import Arm, Scenario
from banditd_sim.sheets import read_rows
from banditd_sim.strategy import Banditd
from banditd_sim.virtual import play
from banditd_sim.world import World

REFRESHES = 100
_TOTALS = {"total", "totals", "subtotal", "grand total"}  # rows that a spreadsheet adds
_USUAL_HEADINGS = {
    "test": ["test", "test_id", "experiment"],
    "arm": ["arm", "variant", "variation"],
    "impressions": ["impressions", "visitors"],
    "conversions": ["conversions", "clicks"],
}


def read_tests(path: Path, chosen: dict[str, str | None]) -> list[np.ndarray]:
    """Per test, (arm, [impressions, conversions]). Rows of the same test and arm add up."""
    columns = {
        f: [name] if (name := chosen.get(f)) else usual for f, usual in _USUAL_HEADINGS.items()
    }
    tests: defaultdict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for line, row in read_rows(path, columns):
        place = f"{path}, line {line}"
        if _TOTALS & {row["test"].casefold(), row["arm"].casefold()}:
            continue
        if not (row["test"] and row["arm"]):
            raise UserError(f"{place}: the test or the arm is empty; remove any notes")
        counts = np.array([_count(row[field], place) for field in ("impressions", "conversions")])
        if counts[1] > counts[0]:
            raise UserError(f"{place}: there are more conversions than impressions")
        arms = tests[row["test"]]
        arms[row["arm"]] = arms.get(row["arm"], 0) + counts
    shown = ([counts for counts in arms.values() if counts[0]] for arms in tests.values())
    return [np.array(arms) for arms in shown]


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
    columns: dict[str, str | None],
    arms: int | None,
    policies: list[str],
    runs: int,
    seed: int,
    *,
    as_json: bool,
) -> None:
    every = read_tests(path, columns)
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


def _count(text: str, place: str) -> int:
    """A count is whole, so a mark between groups of three digits can only be for thousands."""
    if re.fullmatch(r"[1-9]\d{0,2}\.000", text):
        raise UserError(f"{place}: {text!r} can be read two ways; write it without the point")
    if match := re.fullmatch(
        r"([1-9]\d{0,2}([,.'\u2019\s])\d{3}(?:\2\d{3}){0,2}|\d{1,12})([.,]0+)?", text
    ):
        return int(re.sub(r"\D", "", match[1]))
    raise UserError(f"{place}: {text[:40]!r} is not a whole number of up to 12 digits")
