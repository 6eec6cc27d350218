"""Quix Streams, exactly once, with its RocksDB state. Input is keyed by unit, as state is by key.

It emits one increment for each count and leaves the sum to its reader, which is not timed.
"""

import sys
from datetime import timedelta

from quixstreams import Application
from quixstreams.state.rocksdb import RocksDBOptions

brokers, topic, group, folder = sys.argv[1:5]
window_ms, memory = int(sys.argv[5]), timedelta(milliseconds=int(sys.argv[6]))
SKEW_MS = 5000
read = 0


def join(event, state):
    global read
    read += 1
    if read % 1000 == 0:
        print("read", read, flush=True)
    experiment = event["experiment"]
    arm, shown, converted = state.get(experiment) or (None, None, None)
    increments = []
    if event["type"] == "conversion":
        if converted:
            return increments
        converted = event["timestamp"]
    else:
        if shown:
            return increments
        arm, shown = event["arm"], event["timestamp"]
        increments.append(f"{experiment} {arm} 0")
    if shown and converted and shown - SKEW_MS <= converted <= shown + window_ms:
        increments.append(f"{experiment} {arm} 1")
    state.set(experiment, (arm, shown, converted), ttl=memory)
    return increments


app = Application(
    brokers,
    consumer_group=group,
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    commit_interval=1,
    state_dir=folder,
    rocksdb_options=RocksDBOptions(compression_type="none", use_fsync=False),
    consumer_extra_config={"fetch.queue.backoff.ms": 10},
    producer_extra_config={"linger.ms": 100},
    loglevel="WARNING",
)
events = app.dataframe(app.topic(topic))
counts = app.topic(f"{group}-counts", value_serializer="str")
events.apply(join, stateful=True, expand=True).to_topic(counts)
app.run()
