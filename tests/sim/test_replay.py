import json
import tomllib
from pathlib import Path

from tests.support.oracle import observed
from tests.support.rig import run_command

EXAMPLES = Path(__file__).parents[2] / "examples"
TRIALS = """timestamp,item_id,position,click
2019-11-24 00:01:03.979311+00:00,0,2,0
2019-11-24 00:01:45.406608+00:00,1,3,1
2019-11-30 23:02:02+00:00,1,3,0
"""


def replay(rig, name, text, *options):
    (rig.folder / name).write_text(text)
    return run_command("banditd_sim", "replay", rig.folder / name, "--config", rig.file, *options)


def use_example(rig, name):
    settings = tomllib.loads((EXAMPLES / f"{name}.toml").read_text())
    rig.settings |= {key: settings[key] for key in ("events", "experiments")}


def test_a_log_of_trials_counts_once_however_often_it_is_sent(rig):
    rig.settings["experiments"] = {"men": {"arms": ["0", "1"]}}
    rig.start()
    for _ in range(2):
        assert replay(rig, "log.csv", TRIALS).stdout == "sent 3 impressions and 1 conversions\n"
    assert observed(rig.settled()).arms == {("men", "0"): (1, 0, 0), ("men", "1"): (2, 1, 1)}


def test_a_bad_row_is_named_and_nothing_is_sent(rig):
    done = replay(rig, "log.csv", TRIALS + "yesterday,1,1,0\n")
    assert "line 5: 'yesterday' is neither" in done.stderr
    assert rig.read_topic(rig.topic) == []


def test_json_lines_and_csv_both_reach_a_daemon_with_a_mapping(rig):
    use_example(rig, "segment")
    rig.start()
    replay(rig, "log.jsonl", (EXAMPLES / "segment.jsonl").read_text())
    log = "event,variant,who,revenue\nExperiment Viewed,none,7,\nOrder Completed,,7,3.5\nPage,,7,\n"
    replay(rig, "log.csv", log, "--experiment", "upsell", "--unit-column", "who")
    arms = observed(rig.settled()).arms
    assert (arms["upsell", "bundle"], arms["upsell", "none"]) == ((1, 1, 59.5), (1, 1, 3.5))


def test_produce_speaks_the_mapping(rig):
    use_example(rig, "cloudevents")
    rig.settings["experiments"]["checkout"]["arms"] = ["one", "two"]
    rig.start()
    done = run_command("banditd_sim", "produce", "gaussian", "--config", rig.file, "--json")
    assert (
        sum(arm["conversions"] for arm in json.loads(done.stdout)["daemon"]["arms"].values())
        == 1000
    )
