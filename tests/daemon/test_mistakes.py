"""A user's mistake gets one clear line."""

import pytest

from banditd.errors import UserError
from banditd.settings import load_config
from banditd_sim.demo.process import free_port
from tests.support.rig import run_command

BASE = """
[kafka]
brokers = "localhost:9092"
topics = ["events"]
[redis]
url = "redis://localhost"
"""
ARMS = BASE + '[experiments.shop]\narms = ["A", "B"]\n'


def load(tmp_path, text):
    (tmp_path / "c.toml").write_text(text)
    return load_config(tmp_path / "c.toml")


def only_line(done):
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "kafka: is missing"),
        ("[kafka", "not valid TOML"),
        (BASE + "uri = 1", "redis.uri: unknown key; allowed: url, "),
        (BASE + "[http]\nport = 70000", "http.port: must be a port from 1 to 65535"),
        (
            BASE + '[kafka.client]\nauto.offset.reset = "latest"',
            "auto.offset.reset: is set by banditd",
        ),
        (
            BASE + '[http]\nhost = "${BANDITD_UNSET}"',
            "http.host: the environment variable BANDITD_UNSET",
        ),
        (ARMS + 'policy = "ucb"', 'experiments.shop.policy: must be "thompson", '),
        (ARMS + "window = 24", 'experiments.shop.window: must be a duration such as "90s"'),
        (
            ARMS + 'policy = "etc"',
            'experiments.shop.explore: policy "etc" needs explore, or horizon',
        ),
        (ARMS + "explore = 5", "experiments.shop.explore: needs policy etc"),
        (ARMS + 'policy = "etc"\nexplore = 0', "experiments.shop.explore: must be a whole number"),
        (ARMS + "min_weights = {A = 0.7, B = 0.7}", "min_weights: must add up to at most 1"),
        (ARMS + "min_weights = {C = 0.1}", "min_weights: 'C' is not one of the arms"),
        (ARMS.replace('"B"', '" a"'), "experiments.shop.arms: ' a' is there twice"),
        (ARMS.replace(', "B"', ""), "experiments.shop.arms: must be a list of 2 to 500 names"),
    ],
)
def test_a_bad_configuration_names_the_key_and_what_is_allowed(tmp_path, text, message):
    with pytest.raises(UserError) as raised:
        load(tmp_path, text)
    assert message in str(raised.value)


def test_addresses_and_secrets_come_from_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", 'a"b${c}')
    config = load(
        tmp_path,
        BASE + '[http]\nport = "${NO_PORT:-81}"\n[kafka.client]\nsasl.password = "${SECRET}"',
    )
    assert (config.http.port, config.kafka.client) == (81, {"sasl.password": 'a"b${c}'})


@pytest.mark.parametrize("command", ["run", "check"])
def test_a_missing_topic_is_said_plainly(rig, command):
    rig.settings["kafka"]["topics"] = ["absent"]
    rig.settings["http"] = {"port": free_port()}
    assert "the topic 'absent' does not exist" in only_line(rig.command(command))


def test_unreachable_services_are_said_plainly(rig):
    assert rig.command("check").returncode == 0
    nobody = f"127.0.0.1:{free_port()}"
    rig.settings["kafka"]["brokers"] = nobody
    rig.settings["redis"]["url"] = f"redis://:hunter2@{nobody}"
    line = only_line(rig.command("check"))
    assert f"cannot use Redis at {nobody}" in line
    assert f"cannot reach Kafka at {nobody}" in line
    assert "hunter2" not in line


@pytest.mark.parametrize("module", ["banditd", "banditd_sim"])
def test_each_command_has_help_and_a_version(module):
    assert "Commands:" in run_command(module, "--help").stdout
    assert run_command(module, "--version").stdout.startswith("banditd 0.")
