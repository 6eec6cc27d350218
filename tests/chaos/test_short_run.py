"""A short form of `make chaos`, and proof that it can fail."""

import pytest

from tests.chaos import faults
from tests.chaos.stage import Stage

QUICK = [
    faults.kill_an_owner_in_a_snapshot,
    faults.freeze_a_replica,
    faults.lose_replies,
    faults.tear_the_aof,
    faults.fail_over_to_a_stale_replica,
    faults.fail_over_behind_a_proxy,
    faults.deny_a_command,
    faults.fill_redis,
    faults.add_a_partition,
    faults.abort_a_transaction,
    faults.send_garbage,
    faults.move_a_clock,
    faults.send_wrong_stamps,
]


def test_a_mix_of_faults_loses_nothing_and_counts_nothing_twice(own, tmp_path):
    report = own(Stage()).run(tmp_path, 1, QUICK, events=100_000, rate=5000)
    assert report.clean, report
    assert report.forgotten > 1000
    assert report.events >= 100_000
    assert report.edge_answers > 50


@pytest.mark.parametrize(
    ("safeguard", "harm"), [("offset-check", "lost"), ("deduplication", "counted_twice")]
)
def test_the_run_fails_without_a_safeguard(own, tmp_path, safeguard, harm):
    mix = [faults.fail_over_behind_a_proxy] * 2
    report = own(Stage()).run(tmp_path, 2, mix, 40_000, 5000, f"no-{safeguard}")
    assert getattr(report, harm) > 0
    assert report.cents_off > 0
    assert report.changed_by_rebuild
