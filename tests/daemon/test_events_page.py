import os
import re
import subprocess
import sys
from pathlib import Path

from banditd_sim.demo.process import Process, free_port
from tests.support.rig import eventually

CHECKOUT = Path(__file__).parents[2]


def test_the_events_page_works_word_for_word_from_an_empty_folder(rig, monkeypatch):
    """But for the install; and with a topic, a namespace and a port that no other test has."""
    page = (CHECKOUT / "docs/events.md").read_text()
    blocks = re.findall(r"```sh\n(.*?)```", page[: page.index("## Other sources")], re.DOTALL)
    lines = [line.strip() for block in blocks for line in block.strip().splitlines()]
    _install, *copies, replay, check, run, status, curl = lines
    monkeypatch.chdir(rig.folder)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("CHECKOUT", str(CHECKOUT))
    monkeypatch.setenv("KAFKA_BROKERS", rig.settings["kafka"]["brokers"])
    monkeypatch.setenv("REDIS_URL", rig.settings["redis"]["url"])

    def shell(line):
        return subprocess.run(["bash", "-c", line], capture_output=True, text=True).stdout

    shell("; ".join(copies))
    file, port = Path("banditd.toml"), free_port()
    own = file.read_text().replace("segment-events", f"{rig.namespace}-new")
    file.write_text(f'namespace = "{rig.namespace}"\n{own}\n[http]\nport = {port}\n')
    assert "sent 6 records" in shell(replay)
    assert re.search(r"^ *(6 events in .*)$", page, re.MULTILINE)[1] in shell(check)
    with Process(run.split(), rig.folder / "daemon.log", lambda: True):
        eventually(lambda: "59.5" in shell(status))
        eventually(lambda: '"one-page"' in shell(curl.replace("8080", str(port))))
