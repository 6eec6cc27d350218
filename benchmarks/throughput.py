"""Events per second from a backlog on real Kafka, contenders taking turns."""

import statistics
import tempfile
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

from banditd.tables import console, table
from benchmarks import contenders, formats
from benchmarks.contenders import banditd, kafka_streams
from benchmarks.workload import DAY_MS, WINDOW_MS, Workload
from tests.support.rig import family, peak_bytes

# Start-up, JIT warm-up and the ragged end are left out for all alike.
TIMED_FROM, TIMED_TO = 0.3, 0.95
RELEASE = "9e078d2"


def peers(kafka, options):
    keyed = Workload("keyed", options.records)
    unkeyed = replace(keyed, topic="unkeyed", keyed=False)
    entries = {
        "banditd": (banditd, keyed),
        "Kafka Streams, RocksDB": (partial(kafka_streams, "rocksdb"), keyed),
        "Kafka Streams, in memory": (partial(kafka_streams, "memory"), keyed),
        "banditd, unkeyed": (banditd, unkeyed),
        "Kafka Streams, RocksDB, unkeyed": (partial(kafka_streams, "rocksdb"), unkeyed),
        "Kafka Streams, in memory, unkeyed": (partial(kafka_streams, "memory"), unkeyed),
        "Quix Streams": (contenders.quix_streams, keyed),
        "the usual script": (contenders.usual_script, keyed),
        "bare consume": (contenders.bare, keyed),
    }
    compare(kafka, entries, options.rounds)


def release(kafka, options):
    """Twice the records, so that a second replica has joined before the timing starts."""
    first_visits = Workload("first-visits", 2 * options.records)
    entries = {
        f"{label}, replicas: {count}": (partial(banditd, replicas=count, commit=at), first_visits)
        for label, at in (("banditd", None), ("release 0.1.0", RELEASE))
        for count in (2, 1)
    }
    compare(kafka, entries, options.rounds)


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
    compare(kafka, entries, options.rounds)


def crowd(kafka, options):
    one = Workload("one", options.records)
    many = replace(one, topic="many", experiments=1000, arms=10)
    entries = {
        "one experiment": (banditd, one),
        "1,000 experiments of 10 arms": (banditd, many),
        "the same, with one more created each second": (partial(banditd, creating=True), many),
    }
    compare(kafka, entries, options.rounds)


def compare(kafka, entries, rounds):
    """`entries` maps a label to a contender and its workload. The first is the yardstick."""
    expected, results = {}, {label: [] for label in entries}
    for workload in dict.fromkeys(workload for _, workload in entries.values()):
        workload.send(kafka.brokers)
        expected[workload] = workload.expected()
    for _ in range(rounds):
        for label, (contender, workload) in entries.items():
            with tempfile.TemporaryDirectory() as folder:
                result = measure(contender, Path(folder), kafka, workload, expected[workload])
            results[label].append(result)
            print(f"{label}: {result['rate']:,.0f} events/s", flush=True)
    _show(results)


def measure(contender, folder, kafka, workload, expected):
    """Events per second, and CPU seconds per million events by process."""
    with contender(folder, kafka.brokers, workload) as running:
        processes = running.processes | {"broker": kafka}
        programs = [process for name, process in processes.items() if name.startswith("program")]

        def reach(share):
            while (done := running.progress()) < share * workload.records:
                for program in programs:
                    assert program.child.poll() is None, program.log.read_text()
                time.sleep(0.05)
            return done, time.perf_counter(), {name: cpu_s(p) for name, p in processes.items()}

        (first, started, before), (last, ended, after) = reach(TIMED_FROM), reach(TIMED_TO)
        reach(1)
        peak = sum(map(peak_bytes, programs))
        deadline = time.monotonic() + 60
        while running.counts and running.counts() != expected:
            assert time.monotonic() < deadline, f"{contender} did not reach the expected counts"
            time.sleep(0.5)
    cpu = Counter()
    for name in after:
        cpu[name.split()[0]] += (after[name] - before[name]) / (last - first) * 1e6
    return {"rate": (last - first) / (ended - started), "peak": peak, **cpu}


def cpu_s(process):
    return sum(sum(each.cpu_times()[:2]) for each in family(process))


def _show(results):
    rows, yardstick = [], None
    for label, runs in results.items():
        median = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
        yardstick = yardstick or median["rate"]
        cpu = [median.get(key, 0) for key in ("program", "redis", "broker")]
        rates = [run["rate"] for run in runs]
        spread, ratio = f"{min(rates):,.0f} to {max(rates):,.0f}", yardstick / median["rate"]
        seconds = (f"{each:.2f}" for each in [*cpu, sum(cpu)])
        rows.append(
            [
                label,
                f"{median['rate']:,.0f}",
                spread,
                f"{ratio:.2f}x",
                *seconds,
                f"{median['peak'] / 1e6:,.0f}",
            ]
        )
    headings = ["", "events/s", "range", "first is", "CPU s/M: program", "Redis", "broker", "all"]
    console().print(table([*headings, "peak MB"], rows))
