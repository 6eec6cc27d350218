from confluent_kafka.admin import AdminClient, NewTopic


def create_topics(brokers: str, partitions: dict[str, int]) -> None:
    admin = AdminClient({"bootstrap.servers": brokers, "log_level": 0})
    topics = [NewTopic(name, count) for name, count in partitions.items()]
    for future in admin.create_topics(topics, request_timeout=30).values():
        future.result()
    for name in partitions:
        while admin.list_topics(name, timeout=10).topics[name].error:
            pass
