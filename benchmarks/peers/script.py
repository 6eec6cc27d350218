"""The usual script: confluent-kafka, `json.loads`, and a pipelined Redis script call per event.

Delivery is at least once. A key per unit, with a TTL, makes repeats harmless.
"""

import json
import sys

import redis
from confluent_kafka import Consumer

JOIN = """
if redis.call('HSETNX', KEYS[1], ARGV[1], ARGV[2]) == 0 then return end
if ARGV[1] == 'impression' then
  redis.call('HSET', KEYS[1], 'arm', ARGV[3])
  redis.call('HINCRBY', 'counts', ARGV[3] .. ' 0', 1)
end
local unit = redis.call('HMGET', KEYS[1], 'arm', 'impression', 'conversion')
local arm, shown, converted = unpack(unit)
if not (shown and converted) then
  redis.call('PEXPIRE', KEYS[1], %s)
elseif converted - shown >= -5000 and converted - shown <= %s then
  redis.call('HINCRBY', 'counts', arm .. ' 1', 1)
end
"""

brokers, topic, group, url, window_ms, memory_ms = sys.argv[1:7]
client = redis.Redis.from_url(url)
join = client.script_load(JOIN % (memory_ms, window_ms))
settings = {"group.id": group, "auto.offset.reset": "earliest", "enable.auto.commit": False}
consumer = Consumer({"bootstrap.servers": brokers, "fetch.queue.backoff.ms": 10} | settings)
consumer.subscribe([topic])
read = 0
while True:
    if messages := consumer.consume(2000, 0.05):
        pipeline = client.pipeline(transaction=False)
        for message in messages:
            event = json.loads(message.value())
            experiment = event["experiment"]
            arm = f"{experiment} {event.get('arm')}"
            key = f"{experiment}:{event['unit_id']}"
            pipeline.evalsha(join, 1, key, event["type"], event["timestamp"], arm)
        pipeline.execute()
        consumer.commit()
        read += len(messages)
        print("read", read, flush=True)
