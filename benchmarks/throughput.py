"""Events per second on real Kafka, contenders taking turns."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import psutil

from banditd.tables import console, table
from banditd_sim.services.kafka_server import KafkaServer
from benchmarks import contenders
from benchmarks.workload import Workload

# Start-up, JIT warm-up and the ragged end are left out for all alike.
TIMED_FROM, TIMED_TO = 0.3, 0.95


def measure(contender, folder, kafka, workload, expected):
    """Events per second, and CPU seconds per million events by process."""
    with contender(folder, kafka.brokers, workload) as running:
        processes = running.processes | {"broker": kafka}

        def reach(share):
            while (done := running.progress()) < share * workload.records:
                assert processes["program"].child.poll() is None, processes[
                    "program"
                ].log.read_text()
                time.sleep(0.05)
            cpu = {
                name: sum(psutil.Process(p.child.pid).cpu_times()[:2])
                for name, p in processes.items()
            }
            return done, time.perf_counter(), cpu

        (first, started, before), (last, ended, after) = reach(TIMED_FROM), reach(TIMED_TO)
        reach(1)
        deadline = time.monotonic() + 60
        while running.counts and running.counts() != expected:
            assert time.monotonic() < deadline, f"{contender} did not reach the expected counts"
            time.sleep(0.5)
    cpu = {name: (after[name] - before[name]) / (last - first) * 1e6 for name in after}
    return {"rate": (last - first) / (ended - started)} | cpu


def compare(entries, rounds):
    """`entries` maps a label to a contender and its workload. The first is the yardstick."""
    results = {label: [] for label in entries}
    with tempfile.TemporaryDirectory() as name, KafkaServer(Path(name)) as kafka:
        expected = {}
        for workload in dict.fromkeys(workload for _, workload in entries.values()):
            workload.send(kafka.brokers)
            expected[workload] = workload.expected()
        for _ in range(rounds):
            for label, (contender, workload) in entries.items():
                result = measure(contender, Path(name), kafka, workload, expected[workload])
                results[label].append(result)
                print(f"{label}: {result['rate']:,.0f} events/s", flush=True)
    rows, yardstick = [], None
    for label, runs in results.items():
        median = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
        yardstick = yardstick or median["rate"]
        cpu = [median.get(key, 0) for key in ("program", "redis", "broker")]
        rates = [run["rate"] for run in runs]
        spread = f"{min(rates):,.0f} to {max(rates):,.0f}"
        ratio = f"{yardstick / median['rate']:.2f}x"
        rows.append(
            [
                label,
                f"{median['rate']:,.0f}",
                spread,
                ratio,
                *(f"{c:.2f}" for c in [*cpu, sum(cpu)]),
            ]
        )
    headings = ["", "events/s", "range", "first is", "CPU s/M: program", "Redis", "broker", "all"]
    console().print(table(headings, rows))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=5_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    workload = Workload("keyed", options.records)
    entries = {
        "banditd": (contenders.banditd, workload),
        "bare consume": (contenders.bare, workload),
    }
    compare(entries, options.rounds)


if __name__ == "__main__":
    main()
