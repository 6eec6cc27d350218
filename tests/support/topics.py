"""What the broker says of a topic."""

from confluent_kafka.admin import ConfigResource


def cleanup_policy(rig, topic):
    (answer,) = rig.admin.describe_configs([ConfigResource("topic", topic)]).values()
    return answer.result()["cleanup.policy"].value


def partitions_of(rig, topic):
    return list(rig.admin.list_topics(topic, timeout=10).topics[topic].partitions.values())
