"""Events per second from a backlog on real Kafka, contenders taking turns."""

import math
import statistics
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from banditd_sim.demo.replica import Replica
from benchmarks import formats
from benchmarks.contenders import banditd
from benchmarks.workload import DAY_MS, WINDOW_MS, Workload
from tests.support.rig import family, peak_bytes

# Start-up, JIT warm-up and the ragged end are left out for all alike.
TIMED = 0.3, 0.95
_PROCESSES = "program", "redis", "broker"
_PARTS = "client", "ingest", "refresh", "join"  # of banditd


def shapes(kafka, options):
    usual = Workload("usual", options.records)
    changes = {
        "one experiment, native JSON": {},
        "120 days, so that people are forgotten": {"windows": 120 * DAY_MS / WINDOW_MS},
        "a tenth of the records": {"records": options.records // 10},
        "three attributes on each impression, unread": {"encode": formats.attributed},
        "the same, in 96 segments": {"encode": formats.attributed, "segmented": True},
        "Segment JSON": {"encode": formats.segment},
        "Segment JSON, through a transform": {
            "encode": formats.segment,
            "transform": True,
            "records": options.records // 10,
        },
        "Avro": {"encode": formats.avro},
    }
    entries = {
        label: (banditd, replace(usual, topic=f"shape{i}", **change))
        for i, (label, change) in enumerate(changes.items())
    }
    show(compare(kafka, entries, options.rounds))


def crowd(kafka, options):
    one = Workload("one", options.records)
    many = replace(one, topic="many", experiments=1000, arms=10)
    entries = {
        "one experiment": (banditd, one),
        "1,000 experiments of 10 arms": (banditd, many),
        "the same, with one more created each second": (partial(banditd, creating=True), many),
    }
    show(compare(kafka, entries, options.rounds))


def compare(kafka, entries, rounds, timed=TIMED):
    """`entries` maps a label to a contender and its workload. Gives each label's runs."""
    expected, results = {}, {label: [] for label in entries}
    for workload in dict.fromkeys(workload for _, workload in entries.values()):
        workload.send(kafka.brokers)
        expected[workload] = workload.expected()
    for _ in range(rounds):
        for label, (contender, workload) in entries.items():
            (result,) = measure(contender, kafka, workload, expected[workload], [timed])
            results[label].append(result)
            announce(label, result)
    return results


def measure(contender, kafka, workload, expected, spans):
    """For each span of the records: events per second, and CPU seconds per million by process."""
    with (
        tempfile.TemporaryDirectory() as folder,
        contender(Path(folder), kafka.brokers, workload) as running,
    ):
        processes = running.processes | {"broker": kafka}

        def sample(share):
            done = running.reach(share * workload.records)
            at_s, used_s = time.perf_counter(), Counter()
            for name, process in processes.items():
                used_s[name.split()[0]] += cpu_s(process)
                if isinstance(process, Replica):
                    used_s.update(cpu_s_by_part(process))
            return done, at_s, used_s

        samples = [(sample(start), sample(end)) for start, end in spans]
        running.reach(workload.records)
        peak = sum(map(peak_bytes, running.programs))
        running.await_counts(expected)
    return [_between(*pair) | {"peak": peak} for pair in samples]


def _between(earlier, later):
    (first, started, before), (last, ended, after) = earlier, later
    records = last - first or math.nan  # too small a workload can pass in one step
    cpu = {name: (after[name] - before[name]) / records * 1e6 for name in after}
    return {"rate": records / (ended - started), **cpu}


def announce(label, result):
    cpu = ", ".join(f"{name} {result[name]:.2f}" for name in _PROCESSES if name in result)
    print(f"{label}: {result['rate']:,.0f} events/s; CPU s per million: {cpu}")


def cpu_s(process):
    return sum(sum(each.cpu_times()[:2]) for each in family(process))


def cpu_s_by_part(replica):
    """The client is librdkafka's own threads. The refresh shares its figure with HTTP."""
    parent, *children = family(replica)
    used_s = Counter(join=sum(sum(each.cpu_times()[:2]) for each in children))
    for thread in parent.threads():
        with suppress(OSError):  # it has ended
            name = Path(f"/proc/{parent.pid}/task/{thread.id}/comm").read_text()
            part = "ingest" if thread.id == parent.pid else "refresh"
            used_s["client" if name.startswith("rdk:") else part] += sum(thread[1:])
    return used_s


def show(*groups):
    """One Markdown table. The first of each group is its yardstick. The last columns divide
    banditd's CPU seconds among its parts.
    """
    headings = "Events/s", "Range", "The first is", "CPU s per million: program", "Redis", "broker"
    print("\n| |", " | ".join([*headings, "all", "Program's peak MB", *_PARTS]), "|")
    print("|---|" + "--:|" * 12)
    for results in groups:
        yardstick = None
        for label, runs in results.items():
            median = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
            yardstick = yardstick or median["rate"]
            cpu = [median.get(name, 0) for name in _PROCESSES]
            rates = [run["rate"] for run in runs]
            cells = [
                label,
                f"{median['rate']:,.0f}",
                f"{min(rates):,.0f} to {max(rates):,.0f}",
                f"{yardstick / median['rate']:.2f}x",
                *(f"{each:.2f}" for each in [*cpu, sum(cpu)]),
                f"{median['peak'] / 1e6:,.0f}",
                *(f"{median[part]:.2f}" if part in median else "" for part in _PARTS),
            ]
            print("|", " | ".join(cells), "|")
