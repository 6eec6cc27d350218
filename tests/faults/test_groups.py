"""Namespaces and consumer groups: every event is counted, or banditd refuses to run."""

import pytest

from banditd.errors import UserError
from banditd.kafka.source import Source
from tests.support.rig import Rig, eventually, traffic


@pytest.fixture
def neighbour(own, rig, tmp_path, brokers, redis_url):
    """Another namespace that reads the same topic."""
    (folder := tmp_path / "neighbour").mkdir()
    other = own(Rig(folder, brokers, redis_url))
    other.settings["kafka"], other.tallied = rig.settings["kafka"], rig.tallied
    return other


def test_two_namespaces_each_count_everything_by_default(rig, neighbour):
    del rig.settings["kafka"]["group"]
    rig.start()
    neighbour.start()
    rig.send_tallied(traffic(1000))
    rig.assert_exact()
    neighbour.assert_exact()


def test_a_namespace_is_refused_the_group_of_another_until_that_has_left(rig, neighbour):
    first = rig.start()
    rig.send_tallied(traffic(300))
    rig.settled()
    refused = neighbour.command("run")
    assert refused.returncode == 1
    assert f"the namespace '{rig.namespace}' also reads" in refused.stderr
    rig.send_tallied(traffic(300))
    rig.assert_exact()
    first.stop()
    neighbour.start()
    neighbour.assert_exact()


def test_namespaces_that_join_one_group_at_the_same_moment_are_noticed(rig, neighbour):
    sources = [Source(each.config) for each in (rig, neighbour)]
    for source in sources:
        source.join_group()

    def read_and_commit():
        for source in sources:
            source.poll()
            source.commit(dict.fromkeys(source.owned, 0))

    with pytest.raises(UserError, match="give each namespace its own kafka"):
        eventually(read_and_commit)
    for source in sources:
        source.close()


def test_counts_are_exact_while_replicas_move_to_another_group(rig):
    old = rig.start()
    del rig.settings["kafka"]["group"]
    with rig.under_load():
        rig.start()
        eventually(lambda: rig.metric("consumer_lag") >= 0 and "resuming" in rig.logs())
        rig.counts_on()
        old.stop()
    rig.assert_exact()
