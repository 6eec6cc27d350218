import os
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from banditd_sim.demo.redis_server import RedisServer
from tests.support.containers import docker_answers, kafka_container, redis_container
from tests.support.kafka_server import KafkaServer

pytest.register_assert_rewrite("tests.support.rig", "tests.support.direct")

from tests.support.rig import Rig  # noqa: E402

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# A broker lives for seconds here, and the optimising compiler would only take the tests' cores.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def brokers(tmp_path_factory):
    if docker_answers():
        with kafka_container() as address:
            yield address
    else:
        with KafkaServer(tmp_path_factory.mktemp("kafka")) as server:
            yield server.brokers


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    if docker_answers():
        with redis_container() as url:
            yield url
    else:
        with RedisServer(tmp_path_factory.mktemp("redis")) as server:
            yield server.url


@pytest.fixture
def own():
    """Starts a server or rig of the test's own, and ends it afterwards."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def rig(own, tmp_path, brokers, redis_url):
    return own(Rig(tmp_path, brokers, redis_url))
