"""librdkafka's admin client, with calls that wait for their result."""

from collections.abc import Mapping
from typing import Any, Self

from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ConfigSource,
    NewPartitions,
    NewTopic,
    ResourceType,
)

from harness.clients import Servers, reaching


class Admin:
    """A refusal raises KafkaException."""

    def __init__(self, servers: Servers) -> None:
        self.client = AdminClient({**reaching(servers), "log_level": 2})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        del self.client

    def create(
        self, name: str, partitions: int = -1, replicas: int = -1, config: Mapping[str, str] = {}, **options: Any
    ) -> None:
        topic = NewTopic(name, partitions, replicas, config=dict(config))
        self.client.create_topics([topic], **options)[name].result(60)

    def delete(self, name: str) -> None:
        self.client.delete_topics([name])[name].result(60)

    def grow(self, name: str, partitions: int, **options: Any) -> None:
        self.client.create_partitions([NewPartitions(name, partitions)], **options)[name].result(60)

    def alter(self, name: str, setting: str, value: str | None, operation: str = "SET") -> None:
        entry = ConfigEntry(setting, value, incremental_operation=AlterConfigOpType[operation])
        resource = ConfigResource(ResourceType.TOPIC, name, incremental_configs=[entry])
        self.client.incremental_alter_configs([resource])[resource].result(60)

    def describe(self, name: str, kind: str = "TOPIC") -> dict[str, ConfigEntry]:
        resource = ConfigResource(ResourceType[kind], name)
        entries: dict[str, ConfigEntry] = self.client.describe_configs([resource])[resource].result(60)
        return entries

    def settings(self, name: str) -> dict[str, str | None]:
        """Those that were set on the topic."""
        entries = self.describe(name).values()
        return {it.name: it.value for it in entries if ConfigSource(it.source) == ConfigSource.DYNAMIC_TOPIC_CONFIG}

    def partitions(self) -> dict[str, int]:
        """Of every topic."""
        return {name: len(topic.partitions) for name, topic in self.client.list_topics(timeout=20).topics.items()}
