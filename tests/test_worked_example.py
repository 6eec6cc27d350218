"""The numbers in docs/example.md are those that its own settings and events give."""

import json
import re
import runpy
import tomllib
from pathlib import Path

from banditd.policy.allocate import next_allocation
from banditd.publish.analysis import Analysis
from tests.support.direct import DAY, T0, Direct

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/example.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def allocation_of(direct):
    """The next after the even one that an experiment starts with."""
    entry, now = direct.catalog.find("checkout"), T0 + 2 * DAY
    analysis = Analysis(direct.store, compacting=False)
    analysis.update([entry], now)
    assessment = analysis.by_experiment["checkout"].assessment
    return next_allocation(entry, assessment, next_allocation(entry, None, None, T0), now)


def test_the_worked_example_gives_the_numbers_that_it_shows(redis_url, capsys):
    visitor, shown = blocks("json")
    exec(blocks("python")[0], {})
    others = capsys.readouterr().out
    direct = Direct(redis_url, tomllib.loads(blocks("toml")[0])["experiments"])
    without = allocation_of(direct.feed(others.encode().splitlines(), T0 + DAY))
    allocation = allocation_of(direct.feed(visitor.encode().splitlines(), T0 + DAY))

    weights, arms = allocation.weights, direct.status().experiments["checkout"].arms
    for name, arm in arms.items():
        counts = f"{arm.impressions} | {arm.conversions}"
        estimates = f"{arm.mean:.4f} | {arm.prob_best:.4f}"
        assert f"| {name} | {counts} | {estimates} | {weights[name]} |" in PAGE
    assert f"0.005 + 0.99 x {arms['B'].prob_best:.4f} = {weights['B']}." in PAGE
    assert f"it would be {without.weights['B']}." in PAGE
    assert json.loads(shown) == {"weights": weights, "ranges": list(map(list, allocation.ranges))}

    edge = runpy.run_path(str(ROOT / "examples/edges/assign.py"))
    bucket = edge["fnv1a"](str(edge["fnv1a"]("checkoutu-124"))) % 10_000
    arm = edge["assign"]({"experiment": "checkout"} | json.loads(shown), "u-124")
    assert f"hashes to {bucket} and sees {arm}." in PAGE
