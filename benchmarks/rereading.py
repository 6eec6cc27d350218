"""Reading a topic again, for `recount` and for `starts`, while live events go on."""

import time
from datetime import UTC, datetime

from banditd.experiments.catalog import Catalog, applying, recounting
from banditd.store.catalog import change_catalog, read_catalog
from banditd.store.connection import Store
from banditd.store.progress import read_progress
from banditd_schemas.experiment import Experiment
from benchmarks.contenders import counted
from tests.support.model import impression


def history(rig, workload):
    """The daemon first reads the backlog plainly. Each rate is from start to end."""
    store, definition = Store(rig.config), rig.config.experiments["e0"]
    rig.settings["experiments"]["live"] = {"arms": ["A", "B"]}
    rig.start()
    started_s = time.monotonic()
    while counted(store) < workload.records:
        time.sleep(0.05)
    print(f"a plain backlog: {workload.records / (time.monotonic() - started_s):,.0f} events/s")
    rig.settled()

    def again(label, change):
        catalog, started_s, ages_s = change_catalog(store, Catalog(), change), time.monotonic(), []
        number = catalog.find("e0").number
        while not read_progress(store)[0][0].is_level(number):
            rig.send([impression(f"{label}-{len(ages_s)}", experiment="live")], workload.topic)
            ages_s.append(rig.metric("staleness_seconds"))
            time.sleep(0.2)
        rate = workload.records / (time.monotonic() - started_s)
        print(f"{label}: {rate:,.0f} events/s; live counts are at most {max(ages_s):.1f} s old")
        while read_catalog(store, Catalog()).find("e0").outgoing:
            time.sleep(0.1)

    again("recount", lambda catalog: [recounting(catalog.find("e0"), definition)])
    rig.command("delete", "e0", "--yes")
    since = Experiment(definition.arms, starts=datetime.fromtimestamp(time.time() - 86_400, UTC))
    again("starts", lambda catalog: applying(catalog, {"e0": since}))
