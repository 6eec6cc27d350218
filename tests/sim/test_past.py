import json

import pytest

from banditd.errors import UserError
from banditd_sim.past import read_tests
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
