import json
import re

import pytest

from tests.support.rig import run_command


def test_the_lesson_reproduces_the_reference_run():
    text = run_command("banditd_sim", "lesson").stdout
    rows = re.findall(r"^[ABC] +\S+ +(\S+) +(\S+)", text, re.MULTILINE)
    assert rows == [("528", "44"), ("24,755", "2,930"), ("4,717", "502")]
    assert "realised regret: 124 " in text
    assert "these pulls: 57.7" in text
    assert "even split: 300" in text


def test_simulate_is_seeded_and_draws_a_plot(tmp_path):
    arguments = ["simulate", "three-arm", "--runs", 40, "--json"]
    first = run_command("banditd_sim", *arguments, "--plot", tmp_path / "p.png").stdout
    assert first == run_command("banditd_sim", *arguments).stdout
    policies = json.loads(first)["policies"]
    assert policies["fixed"]["mean"] == pytest.approx(300, abs=1)
    assert policies["thompson"]["mean"] == pytest.approx(72, abs=25)
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


def test_a_bad_scenario_names_the_key(tmp_path):
    (tmp_path / "s.toml").write_text("[arms]\nA = {rate = 10}\nB = {rate = 0.1}")
    done = run_command("banditd_sim", "simulate", tmp_path / "s.toml")
    assert done.returncode == 1
    assert done.stderr.endswith("arms.A.rate: must be a number from 0 to 1\n")
