"""A seeded mix of faults under load. Odd seeds use classic groups, and even ones KIP-848."""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.chaos import faults
from tests.chaos.stage import Stage

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, nargs="+", default=[1])
parser.add_argument("--events", type=int, default=1_500_000)
parser.add_argument("--rate", type=int, default=15_000, help="events per second")
parser.add_argument("--without", choices=["offset-check", "deduplication"])
options = parser.parse_args()

clean = True
for seed in options.seeds:
    with tempfile.TemporaryDirectory() as folder, Stage() as stage:
        sabotage = options.without and f"no-{options.without}"
        report = stage.run(Path(folder), seed, faults.ALL, options.events, options.rate, sabotage)
    print(
        f"seed {seed}: {report.events:,} events over {report.days} days,"
        f" {len(report.faults)} faults; {report.forgotten:,} of {report.shown:,} ids forgotten;"
        f" {report.lost:,} lost, {report.counted_twice:,} counted twice,"
        f" rewards {report.cents_off:,} cents off, {report.crashes} crashes;"
        f" {len(report.changed_by_rebuild)} counts changed by a rebuild;"
        f" {len(report.undone)} decisions undone;"
        f" {len(report.bad_answers)} bad answers to edges in {report.edge_answers:,}",
        *(f"against the oracle, {key}: {error:+}" for key, error in report.wrong.items()),
        *(f"rebuilt, {key}: {error:+}" for key, error in report.changed_by_rebuild.items()),
        *(f"the mean of {key} is unsound: {mean}" for key, mean in report.unsound.items()),
        *dict.fromkeys(report.bad_answers),
        sep="\n",
        flush=True,
    )
    clean &= report.clean
sys.exit(not clean)
