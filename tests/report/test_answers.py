import re

import pytest

from banditd.commands.status import render_experiment
from banditd.report.cautions import cautions, notices_about
from banditd.report.page import render_page
from banditd.tables import console
from banditd_schemas.status import HistoryStatus, Interval, Verdict
from tests.report.statuses import arm, experiment, quits, report_of, said

B_WON = Verdict("winner", "B", "B")
STARVED = Verdict(leader="B", impressions_needed=1_234_567, starved=True)


def test_a_winner_is_given_with_its_lift_in_the_rewards_own_unit():
    arms = {"A": arm(reward=50_000), "B": arm((0.2, 0.05, 0.36))}
    answers = said(experiment(arms, reward="value", verdict=B_WON, saved=Interval(221, 60, 410)))
    assert answers["winner"] == "B won."
    assert answers["lift"] == (
        "B is better than A: +20.0% (+5.0% to +36.0%),"
        " or +1,000 in value per 1,000 people (+250 to +1,800)."
    )
    assert answers["stop"].startswith("Yes.")
    assert answers["saved"].endswith("gained about 221 in value (90% interval: 60 to 410).")


def test_where_lower_is_better_a_fall_is_the_good_news():
    arms = {"A": arm(), "B": arm((0.2, 0.1, 0.3)), "C": arm((-0.2, -0.3, -0.1))}
    answers = said(experiment(arms, better="lower", saved=Interval(50, 10, 90)))
    assert answers["lift"].startswith("C is better than A: -20.0%")
    assert "B is worse than A: +20.0%" in answers["lift"]
    assert "B did worse than A" in answers["harm"]
    assert "avoided about 50 conversions" in answers["saved"]


def test_a_loss_is_called_one_and_so_is_a_figure_that_may_be_nothing():
    assert said(experiment(saved=Interval(-12, -40, 9)))["saved"].endswith(
        "lost about 12 conversions (90% interval: -9 to 40). That cannot be told from nothing."
    )


def test_a_figure_that_rounds_to_zero_has_no_minus_and_is_no_loss():
    arms = {"A": arm(), "B": arm((-1e-12, -0.1, 0.1))}
    answers = said(experiment(arms, saved=Interval(-1e-13, -1e-12, 1e-12)))
    assert "gained about 0 conversions (90% interval: 0 to 0)" in answers["saved"]
    assert "+0.0% (-10.0% to +10.0%), or 0 conversions" in answers["lift"]


def test_one_of_a_thing_is_singular():
    arms = {"A": arm(people=1, conversions=1), "B": arm(people=0, conversions=0)}
    status = experiment(arms, saved=Interval(1.001, 0.5, 2))
    assert report_of(status).summary.startswith("1 person on 2 arms")
    assert "the same 1 person, it gained about 1 conversion (" in said(status)["saved"]
    page = " ".join(render_page(report_of(status)).split())
    assert "1 conversion from 1 person" in page
    assert not re.search(r"\b1(</\w+>|<[^>]+>| )+(people|conversions)", page)


def test_starvation_is_said_beside_the_loss_of_concluding_now():
    arms = {"A": arm(), "B": arm((0.1, -0.1, 0.3), loss=0.0004)}
    answers = said(experiment(arms, verdict=STARVED))
    assert "B cannot be told from A" in answers["lift"]
    for part in (
        "roughly 1,200,000 more people",
        "Thompson sampling gives losing arms so little traffic that it may never reach a verdict",
        'policy = "top-two"',
        "Concluding now on B has an expected loss of 0.4 conversions per 1,000 people",
    ):
        assert part in answers["stop"]
    assert "top-two" not in said(experiment(arms, "top-two", verdict=STARVED))["stop"]
    assert "so little traffic" not in said(experiment(arms, verdict=Verdict(leader="B")))["stop"]


def test_no_difference_names_the_margin_and_lets_one_stop():
    answers = said(experiment(verdict=Verdict("no_difference", leader="B"), margin=0.05))
    assert "margin of 5%" in answers["winner"]
    assert answers["stop"].startswith("Yes.")


def test_concluding_by_hand_is_not_passed_off_as_a_verdict():
    early = said(experiment(state="concluded", winner="A", verdict=STARVED))
    assert early["winner"].startswith("None yet.")
    assert "all traffic goes to A. The data do not show that this is the best" in early["stop"]
    assert "top-two" not in early["stop"]
    assert "favour B" in said(experiment(state="concluded", winner="A", verdict=B_WON))["stop"]


def test_a_guardrail_is_breached_cleared_or_still_open_for_each_arm():
    lifts = {"B": (0.7, 0.3, 1.3), "C": (0, -0.1, 0.09), "D": (0.1, 0.02, 0.2), "E": None}
    answers = said(experiment({name: arm() for name in "ABCDE"}, metrics=quits("B", **lifts)))
    assert "B cannot win" in answers["winner"]
    for part in (
        "B breached the guardrail of 10%: +70.0% (+30.0% to +130.0%), or +14 conversions per 1,000",
        "D is worse than A",
        "within the guardrail of 10%: C.",
        "not ruled out for D and E.",
    ):
        assert part in answers["harm"]


def test_an_empty_experiment_claims_nothing():
    arms = {name: arm(people=0, conversions=0) for name in "AB"}
    empty = {"verdict": Verdict(leader="A"), "saved": Interval(0, 0, 0), "metrics": quits(B=None)}
    assert said(experiment(arms, **empty)) == {
        "winner": "None yet: nobody has been counted.",
        "lift": "There is too little data to compare any arm with A, the control.",
        "stop": "Not yet. There is no telling how much more traffic a verdict needs.",
        "saved": "Nothing can be said yet.",
        "harm": "quits: there is too little data to tell.",
    }


def one_large(share, conversions):
    return {"arms": {"A": arm(), "B": arm(conversions=conversions, largest_share=share)}}


@pytest.mark.parametrize(
    ("words", "due", "undue"),
    [
        ("30% of the reward of B. Set `cap`", one_large(0.3, 200), one_large(0.09, 200)),
        ("30% of the reward of B", one_large(0.3, 20), one_large(0.3, 5)),
        ("60% of the goal's events", {"unmatched_share": 0.6}, {"unmatched_share": 0.4}),
        ("10% of people saw more than one arm", {"switched": 2000}, {"switched": 200}),
        ("still being read (5 of 90", {"history": HistoryStatus(False, 5, 90)}, {}),
        ("these are the old counts", {"history": HistoryStatus(True, 5, 90)}, {}),
    ],
)
def test_a_caution_is_given_only_when_it_is_due(words, due, undue):
    (caution,) = cautions(experiment(**due))
    assert words in caution
    assert not list(cautions(experiment(**undue)))


def test_notices_about_other_experiments_are_left_out():
    mine = ["shop lacks history.", "shop: 5 were carried over.", "events:0 is halted."]
    others = ["shop two lacks history.", "ad: 5 were carried over."]
    assert notices_about("shop", mine + others, ["shop", "shop two", "ad", "events"]) == mine


def test_the_status_has_the_same_findings_in_brief(capsys):
    found = {"verdict": STARVED, "saved": Interval(221, 60, 410), "unmatched_share": 0.6}
    status = experiment(metrics=quits("B", B=(0.7, 0.3, 1.3)), **found)
    console().print(render_experiment("checkout", status))
    printed = capsys.readouterr().out
    for part in (
        "+20.0% (+5.0% to +36.0%)",
        "+70.0% (+30.0% to +130.0%)",
        "verdict: undecided; roughly 1,200,000 more",
        "top-two",
        "breached: B is past the guardrail of quits",
        "caution: 60%",
        "saved against an even split: 221 (90%: 60 to 410)",
    ):
        assert part in printed
