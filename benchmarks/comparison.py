"""banditd against Kafka Streams and Flink on three workloads, each held to the same counts."""

import tempfile
from functools import partial
from pathlib import Path

from benchmarks.contenders import banditd, bare, flink, kafka_streams
from benchmarks.returning import Shop, TenVisits, counts_of, read_plainly
from benchmarks.sending import append, send
from benchmarks.throughput import announce, compare, measure, show
from benchmarks.workload import Workload

RELEASE = "9e078d2"
# The first half warms the JVMs' compilers, and lets a second replica join.
_TIMED = 0.5, 0.95
_custom_store = partial(kafka_streams, "custom")
_EVERYWHERE = {
    "banditd, two replicas": partial(banditd, replicas=2),
    "Kafka Streams, stock store": partial(kafka_streams, "stock"),
    "Kafka Streams, custom store": _custom_store,
    "Flink": flink,
}
_FIRST_VISITS_ONLY = {
    "banditd, one replica": banditd,
    "release 0.1.0, one replica": partial(banditd, commit=RELEASE),
    "bare consume": bare,
}


def peers(kafka, options):
    restore(kafka)
    records = options.records
    _warm(kafka, records // 5)
    groups = []
    for name, workload, more in (
        ("first visits", Workload("first-visits", records * 6 // 5), _FIRST_VISITS_ONLY),
        ("ten visits", TenVisits("ten-visits", records), {}),
        ("shop", Shop("shop", records * 3 // 5), {}),
    ):
        entries = {f"{name}: {label}": (c, workload) for label, c in (_EVERYWHERE | more).items()}
        groups.append(compare(kafka, entries, options.rounds, _TIMED))
    show(*groups, more_people(kafka, records * 2, options.rounds))


def restore(kafka):
    """Kills the custom store's process with half the records committed and more in flight."""
    workload = Shop("restore", 200_000)
    events = workload.events()
    committed = events.at(slice(100_000))
    send(kafka.brokers, workload, committed)
    with (
        tempfile.TemporaryDirectory() as folder,
        _custom_store(Path(folder), kafka.brokers, workload) as running,
    ):
        (program,) = running.programs
        running.reach(100_000)
        running.await_counts(counts_of(read_plainly(committed), in_full=True))
        append(kafka.brokers, workload, events.at(slice(100_000, 150_000)))
        running.reach(110_000)
        program.kill()
        append(kafka.brokers, workload, events.at(slice(150_000, None)))
        program.start()
        running.await_counts(workload.expected())
        read_again = running.progress()
    assert read_again <= 100_000, "it started again from nothing"
    print(f"the custom store, killed midway, read {read_again:,} more records to the right counts")


def more_people(kafka, records, rounds):
    """Two tenths of one long run. The second has about ten times as many people remembered."""
    workload = Workload("long", records)
    workload.send(kafka.brokers)
    expected, spans = workload.expected(), [(0.05, 0.15), (0.89, 0.99)]
    results = {
        f"banditd, one replica, with {workload.records * 0.88 * sum(span) / 2:,.0f} people": []
        for span in spans
    }
    for _ in range(rounds):
        runs = measure(banditd, kafka, workload, expected, spans)
        for label, result in zip(results, runs, strict=True):
            results[label].append(result)
            announce(label, result)
    return results


def _warm(kafka, records):
    """So that the first contender does not pay for compiling the broker's code."""
    workload = Workload("warm", records)
    workload.send(kafka.brokers)
    for _ in range(2):
        measure(bare, kafka, workload, None, [])
