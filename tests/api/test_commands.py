"""`status` and `apply` beside many experiments, and how commands find their file."""

import json

import msgspec
import pytest
from typer.testing import CliRunner

from banditd import cli, clock
from banditd.commands import manage
from banditd.errors import UserError
from banditd_sim import cli as sim_cli
from tests.api.conftest import AB, archive, stored
from tests.support.direct import DAY, HOUR, T0, Direct
from tests.support.model import impression

NAMES = [f"story-{n}" for n in range(60)]


@pytest.fixture
def many(redis_url, tmp_path, monkeypatch):
    direct = Direct(redis_url, dict.fromkeys(NAMES, AB))
    direct.store.one("SET", direct.store.key(0, "lease"), "a replica")
    monkeypatch.setattr(manage, "_PATIENCE_S", 0)
    monkeypatch.delenv("BANDITD_CONFIG", raising=False)
    monkeypatch.chdir(tmp_path)
    write_file(direct, direct.config.experiments)
    return direct


def write_file(direct, experiments):
    with open("banditd.toml", "wb") as file:
        file.write(
            msgspec.toml.encode(msgspec.to_builtins(direct.config) | {"experiments": experiments})
        )


def run(*arguments, app=cli.app):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def test_status_has_a_line_for_each_of_many_and_few_for_archived_ones(many):
    many.feed([impression(f"u{n}", "A", T0, "story-59") for n in range(7)])
    archive(many, *NAMES[:30])
    lines = run("status").splitlines()
    rows = [line.split() for line in lines if line.startswith("story-")]
    assert len(rows) == 30 + 10
    assert ["story-59", "running", "7", "0"] in [row[:4] for row in rows]
    assert "20 more were archived earlier" in lines
    assert len(lines) < 50
    assert len(json.loads(run("status", "--json"))["experiments"]) == 60


def test_status_of_a_name_shows_it_alone_even_after_it_has_lapsed(many):
    archive(many, "story-1", lapse=True)
    assert "story-1: thompson, archived on A" in run("status", "story-1")
    assert list(json.loads(run("status", "story-2", "--json"))["experiments"]) == ["story-2"]
    with pytest.raises(UserError, match="no experiment 'absent'"):
        run("status", "absent")


@pytest.mark.parametrize("command", [["status"], ["report", "story-0"], ["export"]])
def test_commands_that_only_read_go_by_redis_s_clock_too(many, monkeypatch, command):
    redis_ms = clock.now_ms()
    monkeypatch.setattr(clock, "_followed", clock._Followed())  # as in a new process
    monkeypatch.setattr(clock, "machine_ms", lambda: T0 - DAY)
    run(*command)
    assert clock.now_ms() > redis_ms - HOUR


def test_apply_stays_short_and_its_json_is_whole(many):
    write_file(many, {"story-0": AB | {"floor": 0.2}} | {f"new-{n}": AB for n in range(100)})
    lines = run("apply", "--dry-run").splitlines()
    assert "+ and 80 more; --json lists them" in lines
    assert "    floor: 0.01 -> 0.2" in lines
    assert len(lines) < 30
    done = json.loads(run("apply", "--json"))
    assert (done["outcome"], len(done["added"]), len(done["left_alone"])) == ("stored", 100, 59)
    assert done["changed"]["story-0"]["keys"] == {"floor": {"before": 0.01, "after": 0.2}}
    assert json.loads(run("apply", "--json"))["outcome"] == "unchanged"


def test_apply_does_not_call_a_respelled_arm_retired_and_names_a_new_control(many):
    write_file(many, {"story-0": {"arms": ["a", "B"]}, "story-1": {"arms": ["C", "A", "B"]}})
    assert run("apply", "--dry-run").splitlines()[:5] == [
        "~ story-0",
        "    arm A is now spelled a",
        "~ story-1",
        "    + arm C",
        "    the control is now C",
    ]


def test_apply_shows_values_as_json_and_not_as_python(many):
    def guarded(limit):
        return AB | {"metrics": {"quits": {"goal": "quit", "guardrail": limit}}}

    write_file(many, {"new": guarded(0.1)})
    run("apply")
    write_file(many, {"new": guarded(0.2) | {"ends": "6h", "auto_conclude": True}})
    printed = run("apply", "--dry-run")
    assert "    ends: the default -> 6h\n" in printed
    assert "    auto_conclude: false -> true\n" in printed
    assert '-> {"quits": {"goal": "quit", "guardrail": 0.2}}\n' in printed


def test_apply_does_not_make_a_lapsed_experiment_anew_until_it_is_deleted(many):
    archive(many, "story-1", lapse=True)
    assert run("apply") == "nothing to change\n"
    run("delete", "story-1", "--yes")
    assert run("apply").startswith("+ story-1")
    assert stored(many).find("story-1").is_live


@pytest.mark.parametrize(
    ("app", "command"), [(cli.app, ["status"]), (sim_cli.app, ["produce", "reference"])]
)
def test_the_file_is_the_option_or_the_variable_or_the_usual_one(
    tmp_path, monkeypatch, app, command
):
    def complaint(*options):
        with pytest.raises(UserError) as raised:
            run(*command, *options, app=app)
        return str(raised.value)

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BANDITD_CONFIG", raising=False)
    assert "set BANDITD_CONFIG" in complaint()
    (tmp_path / "banditd.toml").touch()
    assert complaint().startswith("banditd.toml: kafka: is missing")
    monkeypatch.setenv("BANDITD_CONFIG", "variable.toml")
    assert "cannot read variable.toml" in complaint()
    assert "cannot read option.toml" in complaint("--config", "option.toml")
