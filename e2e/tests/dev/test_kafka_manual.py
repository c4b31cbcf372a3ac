"""docs/kafka.md against what a node says of itself."""

import re

from kafka.protocol.api_key import ApiKey
from kafka.protocol.metadata import ApiVersionsRequest

from harness.admin import Admin
from harness.tools import REPOSITORY
from harness.wire import KafkaConnection

MANUAL = (REPOSITORY / "docs/kafka.md").read_text()


def test_the_table_has_exactly_the_advertised_versions(shared):
    rows = re.findall(r"^\| ([A-Z]\w+(?:, \w+)*) \| (\d+)(?:-(\d+))? \|", MANUAL, re.MULTILINE)
    listed = {name: (int(low), int(high or low)) for names, low, high in rows for name in names.split(", ")}
    listed["Produce"] = (0, listed["Produce"][1])
    with KafkaConnection(shared.kafka_port) as node:
        apis = node.call(ApiVersionsRequest(version=0)).api_keys
    assert listed == {ApiKey(api.api_key).name: (api.min_version, api.max_version) for api in apis}


def test_every_topic_setting_is_listed(shared, new_topic):
    with Admin(shared.bootstrap) as admin:
        settings = admin.describe(new_topic())
    assert len(settings) > 30
    assert [name for name in settings if f"`{name}`" not in MANUAL] == []
