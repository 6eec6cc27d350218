from functools import partial

import numpy as np
import pytest
from msgspec.structs import replace
from scipy import stats

from banditd.errors import UserError
from banditd_sim.truth.scenario import built_in_names, load_scenario
from banditd_sim.truth.world import World
from banditd_sim.virtual.play import even_split_regret, play
from banditd_sim.virtual.strategy import Banditd


def world_of(name):
    return World.of(load_scenario(name), 1)


@pytest.mark.parametrize("name", built_in_names())
def test_every_visitor_of_a_built_in_scenario_arrives(name):
    world = world_of(name)
    assert world.arrivals(7)[[0, -1], 0].tolist() == [0, world.scenario.visitors]


def test_a_spell_changes_all_rates_at_once():
    world = world_of("step-up")
    assert world.rates(0.299)[0] == pytest.approx([0.10, 0.12, 0.11])
    assert world.rates(0.3)[0] == pytest.approx([0.20, 0.24, 0.22])


def test_a_burst_of_traffic_has_the_same_pace_in_virtual_and_in_real_time():
    world = world_of("traffic-bursts")
    arrivals = world.arrivals(100)[:, 0]
    by_step = np.diff(arrivals)
    assert by_step[8] / by_step[7] == pytest.approx(20, rel=0.01)
    times = [world.progress_at(count / 30_000) for count in arrivals]
    assert times == pytest.approx(np.linspace(0, 1, 101), abs=1e-4)


def test_heavy_tailed_delays_are_lognormal_within_the_window():
    delays = world_of("heavy-tail").draw_delays(np.random.default_rng(0), np.zeros(20_000, int))
    uncut = stats.lognorm(2, scale=0.1 / np.e**2)
    assert delays.max() <= 0.5
    assert stats.kstest(delays, lambda delay: uncut.cdf(delay) / uncut.cdf(0.5)).pvalue > 0.01


def test_a_spell_that_ends_before_it_starts_is_refused(tmp_path):
    (tmp_path / "s.toml").write_text("spells.sale = {starts = 0.5, ends = 0.2}\n[arms.A]\n[arms.B]")
    with pytest.raises(UserError, match=r"spells.sale.*ends: must be after starts"):
        load_scenario(str(tmp_path / "s.toml"))


@pytest.mark.parametrize("name", ["newcomer", "traffic-bursts"])
def test_the_computed_even_split_agrees_with_a_played_one(name):
    world = World.of(replace(load_scenario(name), refresh=1000), 50)
    even = partial(Banditd, world.scenario.experiment({"policy": "fixed"}, name))
    assert even_split_regret(world)[0] == pytest.approx(play(world, even, 0).regret.mean(), abs=1)
