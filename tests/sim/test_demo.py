import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import redis
from confluent_kafka.admin import AdminClient

ROOT = Path(__file__).parents[2]


def running_demo(*options):
    """The demo and its children, once traffic flows."""
    command = [sys.executable, "-u", "-m", "banditd_sim", "demo", *options]
    demo = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    assert any("visitors" in line for line in demo.stdout)
    return demo, psutil.Process(demo.pid).children(recursive=True)


def test_a_wheel_runs_the_demo_from_an_empty_folder(tmp_path):
    def uv(*arguments):
        subprocess.run([sys.executable, "-m", "uv", "-q", *arguments], check=True, cwd=tmp_path)

    uv("build", "--wheel", "--out-dir", ".", ROOT)
    uv("venv", "--python", sys.executable, ".venv")
    (wheel,) = tmp_path.glob("*.whl")
    install = ["pip", "install", "--python", ".venv", "--constraint", ROOT / "constraints.txt"]
    uv(*install, wheel)
    scripts = tmp_path / ".venv/bin"
    subprocess.run(
        [scripts / "python", "-c", "import banditd.commands.run"], check=True, cwd=tmp_path
    )
    uv(*install, f"{wheel}[sim]")
    text = subprocess.check_output([scripts / "banditd-sim", "demo"], cwd=tmp_path, text=True)
    assert "built-in mock broker" in text
    bandit, even = map(float, re.findall(r"true regret of \D+([\d.]+)", text))
    assert bandit < even == 300
    assert "estimated regret" in text


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_demo_leaves_no_process(interruption):
    demo, children = running_demo()
    assert len(children) == 3  # Redis, the replica, and its join process
    demo.send_signal(interruption)
    demo.communicate(timeout=30)
    assert not any(child.is_running() for child in children)


def test_on_your_own_services_the_demo_leaves_nothing(brokers, redis_url):
    demo, _ = running_demo("--brokers", brokers, "--redis-url", redis_url)
    client, admin = redis.Redis.from_url(redis_url), AdminClient({"bootstrap.servers": brokers})
    assert client.keys("banditd-demo-*")
    demo.send_signal(signal.SIGINT)
    demo.communicate(timeout=30)
    assert not client.keys("banditd-demo-*")
    assert not [topic for topic in admin.list_topics(timeout=10).topics if "demo" in topic]
