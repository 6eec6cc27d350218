"""BANDITD_TOKEN=... python headlines.py http://localhost:8080 banditd localhost:9092 events"""

import json
import os
import random
import sys
import time
from urllib.request import Request, urlopen

from confluent_kafka import Producer
from growthbook import GrowthBook

url, namespace, brokers, topic = sys.argv[1:]
name, click_rates = f"story-{int(time.time())}", {"plain": 0.05, "bold": 0.3}
path, kafka = f"{url}/v1/experiments/{name}", Producer({"bootstrap.servers": brokers})
token = {"Authorization": f"Bearer {os.environ['BANDITD_TOKEN']}"}
definition = {"arms": list(click_rates), "ends": "6s", "window": "1s"}
urlopen(Request(path, json.dumps(definition).encode(), token, method="PUT"))
sdk = GrowthBook(api_host=url, client_key=namespace, cache_ttl=0)
while (test := json.load(urlopen(Request(path, headers=token))))["state"] != "archived":
    sdk.load_features()
    for _ in range(100 if test["state"] == "running" and name in sdk.get_features() else 0):
        sdk.set_attributes({"id": (reader := os.urandom(8).hex())})
        event = {"experiment": name, "arm": sdk.get_feature_value(name, None), "unit_id": reader}
        kafka.produce(topic, json.dumps(event | {"type": "impression"}))
        if random.random() < click_rates[event["arm"]]:
            kafka.produce(topic, json.dumps(event | {"type": "conversion"}))
    kafka.flush()
    time.sleep(0.2)
print(f"{name} is archived on {test['winner']}")
