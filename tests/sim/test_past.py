import json

import pytest

from banditd.errors import UserError
from banditd_sim.virtual.past import read_tests
from tests.support.rig import run_command

CLEAN = "test,arm,impressions,conversions\nt1,a,2000,20\nt1,b,2000,80\nt2,a,900,9\nt2,b,900,30\n"


def read(tmp_path, text, **columns):
    (tmp_path / "past.csv").write_text(text, newline="")
    return [test.tolist() for test in read_tests(tmp_path / "past.csv", columns)]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN + "t2,Total,1800,39\nGrand total,,5800,139\n",
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace("2000", "2 000"),
        "Headline tests\n\n" + CLEAN.replace("test,arm", "Test ID, Variant") + ",,,\n",
        CLEAN.replace("2000", '"2,000"').replace("900", "900.0"),
        CLEAN.replace("t1,a,2000,20", "t1,a,1500,15\nt1,a,500,5"),
    ],
)
def test_a_sheet_as_people_save_it_reads_the_same(tmp_path, text):
    assert read(tmp_path, text) == [[[2000, 20], [2000, 80]], [[900, 9], [900, 30]]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("conversions", "sales", "no column 'conversions'.*--conversions-column"),
        ("900,9", "900,901", "line 4: there are more conversions"),
        ("900,9", "n/a,9", "line 4: 'n/a' is not a whole number"),
        ("2000,20", "2.000,20", "line 2: '2.000' can be read two ways"),
        ("2000,20", "2,000,20", "line 2: there are more cells"),
    ],
)
def test_a_bad_sheet_names_the_line_and_the_cause(tmp_path, old, new, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, CLEAN.replace(old, new))


def test_simulate_says_what_a_bandit_would_have_saved(tmp_path):
    (tmp_path / "past.csv").write_text(CLEAN.replace("conversions", "sales"))
    options = ["--conversions-column", "sales", "--json"]
    done = run_command("banditd_sim", "simulate", tmp_path / "past.csv", *options)
    policies = json.loads(done.stdout)["policies"]
    assert policies["fixed"]["mean"] == pytest.approx((60 + 21) / 2, rel=0.05)
    assert policies["thompson"]["mean"] < 12


ONE_TEST = [[[2000, 20], [2000, 80]]]
METRICS = (
    "metric,arm,users,conversions\nBuy,a,2000,20\nBuy,b,2000,80\nQuit,a,2000,9\nQuit,b,2000,7\n"
)


@pytest.mark.parametrize(
    "text",
    [
        "arm,visitors,conversions\nControl,1500,15\ncontrol,500,5\nb,2000,80\n",
        "Group;Day;Users;Orders\na;1;1.250;15\na;2;\na;3;750;5\nb;1;2.000;80\n",
        "arm,device,users,orders\na,All,2000,20\na,pc,1500,15\na,phone,500,5\nb,All,2000,80\n",
        "sep=;\narm;users;orders\na;2,0E+03;20\nb;2'000;80\nTotal: account;4000;100\n",
    ],
)
def test_a_file_with_no_column_of_tests_is_one_test(tmp_path, text):
    assert read(tmp_path, text) == ONE_TEST


def test_metrics_are_never_added_up(tmp_path):
    with pytest.raises(UserError, match=r"metrics \['Buy', 'Quit'\].*--metric"):
        read(tmp_path, METRICS)
    assert [test.tolist() for test in read_tests(tmp_path / "past.csv", {}, "buy")] == ONE_TEST
    with pytest.raises(UserError, match="same impressions, as different metrics do"):
        read(tmp_path, METRICS.replace("metric", "Kennzahl"))


def test_a_total_that_its_parts_do_not_make_is_refused(tmp_path):
    with pytest.raises(UserError, match="not the sum"):
        read(tmp_path, "arm,device,users,orders\na,All,2000,20\na,pc,1500,15\nb,All,2000,80\n")
