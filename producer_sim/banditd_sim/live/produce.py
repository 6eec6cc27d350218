"""`banditd-sim produce`: traffic against a running daemon, and the truth beside its estimate."""

import random
import secrets
import sys
import time
from dataclasses import dataclass

import msgspec

from banditd.clock import now_ms
from banditd.commands.status import read_status, render_experiment
from banditd.errors import UserError
from banditd.kafka.cluster import Cluster
from banditd.store.connection import Store
from banditd.store.progress import read_clocks
from banditd.tables import console
from banditd_schemas.config import Config
from banditd_schemas.events import Conversion, Event, Impression
from banditd_schemas.status import ExperimentStatus
from banditd_sim.live.fleet import Fleet
from banditd_sim.live.sender import Sender
from banditd_sim.live.shop_fleet import ShopFleet
from banditd_sim.progress import progress_bar
from banditd_sim.truth.scenario import Scenario
from banditd_sim.virtual.lesson import RATES, reference_run

_PATIENCE_S = 30


@dataclass(frozen=True)
class Traffic:
    rate: float
    duplicates: float = 0
    reorder_s: float = 0
    seed: int = 0


def produce(
    scenario: Scenario, config: Config, name: str | None, traffic: Traffic, *, as_json: bool
) -> None:
    name = name or _matching_experiment(config, list(scenario.arms))
    store = Store(config)
    sender = Sender(config, traffic.duplicates, traffic.reorder_s, traffic.seed)
    common = scenario, name, store, sender, traffic.seed
    fleet = (
        ShopFleet(*common, config=config, rate=traffic.rate) if scenario.shop else Fleet(*common)
    )
    with progress_bar("visitors", scenario.visitors) as advance:
        for served in fleet.run(traffic.rate):
            advance(served)
    status = settled_status(config, store, name)
    if as_json:
        truth = {"true_regret": fleet.regret, "true_even_split": fleet.even_split_regret}
        truth |= {
            f"{key}_per_person": total / int(fleet.shown.sum()) for key, total in truth.items()
        }
        print(msgspec.json.format(msgspec.json.encode({**truth, "daemon": status})).decode())
    else:
        show_result(name, status, fleet)


def produce_reference(config: Config, name: str | None, traffic: Traffic) -> None:
    """The reference run's events, all at once. They do not follow the daemon's weights."""
    name = name or _matching_experiment(config, list(RATES))
    events = reference_events(name)
    if traffic.reorder_s:
        random.Random(traffic.seed).shuffle(events)
    sender = Sender(config, traffic.duplicates, seed=traffic.seed)
    for event in events:
        sender.send(event)
    sender.finish()
    console().print(render_experiment(name, settled_status(config, Store(config), name)))


def reference_events(experiment: str) -> list[Event]:
    trials, prefix = reference_run(), secrets.token_hex(4)
    events: list[Event] = []
    for time_ms, trial in enumerate(trials, start=now_ms() - len(trials)):
        events.append(Impression(experiment, trial.arm, f"{prefix}-{time_ms}", time_ms))
        if trial.converted:
            events.append(Conversion(experiment, f"{prefix}-{time_ms}", time_ms))
    return events


def settled_status(config: Config, store: Store, name: str) -> ExperimentStatus:
    """Once the daemon has counted everything sent so far."""
    partitions = Cluster(config).partitions(config.kafka.topic_list)
    sent_ms, deadline_s = now_ms(), time.monotonic() + _PATIENCE_S
    while min(read_clocks(store, partitions).values()) < sent_ms:
        if time.monotonic() > deadline_s:
            print("the daemon has not caught up: these figures are not final", file=sys.stderr)
            break
        time.sleep(0.1)
    experiments = read_status(store).experiments
    if name not in experiments:
        raise UserError(f"the daemon does not run an experiment {name!r}")
    return experiments[name]


def show_result(name: str, status: ExperimentStatus, fleet: Fleet) -> None:
    people, bandit, even = int(fleet.shown.sum()), fleet.regret, fleet.even_split_regret
    console().print(
        render_experiment(name, status),
        f"\nOver these {people:,} visitors, in expectation, from the true rates:",
        f"  true regret of the bandit     {bandit:10,.1f}  ({bandit / people:.3g} a person)",
        f"  true regret of an even split  {even:10,.1f}  ({even / people:.3g} a person)",
        sep="\n",
    )


def _matching_experiment(config: Config, arms: list[str]) -> str:
    names = [name for name, each in config.experiments.items() if set(each.arms) == set(arms)]
    if not names:
        raise UserError(f"no experiment in the file has the arms {arms}: give --experiment")
    if len(names) > 1:
        raise UserError(f"{names} all have the scenario's arms: choose with --experiment")
    return names[0]
