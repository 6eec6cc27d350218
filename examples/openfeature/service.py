"""pip install openfeature-sdk openfeature-provider-ofrep, then:

python service.py http://localhost:8080 checkout mobile u-1 u-2
"""

import json
import sys

from openfeature import api
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext
from openfeature.flag_evaluation import Reason
from openfeature.hook import Hook


class Impressions(Hook):
    def after(self, hook_context, details, hints):
        if details.reason == Reason.STATIC:  # the experiment is archived
            return
        user = hook_context.evaluation_context
        impression = {
            "type": "impression",
            "experiment": details.flag_key,
            "arm": details.value,
            "unit_id": user.targeting_key,
            "attributes": {"device": user.attributes.get("device")},
        }
        print(json.dumps(impression))  # a service produces this to its Kafka topic


url, experiment, device, *users = sys.argv[1:]
api.set_provider_and_wait(OFREPProvider(url, timeout=0.5))
client = api.get_client()
client.add_hooks([Impressions()])

for unit_id in users:
    arm = client.get_string_value(experiment, "A", EvaluationContext(unit_id, {"device": device}))
