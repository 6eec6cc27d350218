import copy
from datetime import datetime

from growthbook import GrowthBook

from banditd.web.growthbook import features
from tests.edges.allocations import allocation

EVEN = {"A": 5000, "B": 5000}
ADS, CHECKOUT = allocation(EVEN, name="ads"), allocation(EVEN)
MOVED = allocation({"A": 1000, "B": 9000}, CHECKOUT)


def date(*arguments):
    return features(*arguments)["dateUpdated"]


def test_the_date_changes_with_the_payload_even_when_an_experiment_only_leaves():
    states = [[], [ADS], [CHECKOUT], [ADS, CHECKOUT], [ADS, MOVED], [MOVED]]
    dates = [*map(date, states), date([MOVED], "deviceId")]
    assert len(set(dates)) == len(dates)


def test_the_same_allocations_give_the_same_date_whatever_came_before():
    first = date([ADS, CHECKOUT])
    date([MOVED])
    assert date(copy.deepcopy([CHECKOUT, ADS])) == first


def test_new_weights_have_a_later_date_as_go_s_sdk_demands():
    before, after = (datetime.fromisoformat(date([ADS, each])) for each in (CHECKOUT, MOVED))
    assert before < after


def test_only_the_features_of_changed_allocations_are_built_again():
    before = features([ADS, CHECKOUT])["features"]
    after = features([copy.deepcopy(ADS), MOVED])["features"]
    assert after["ads"] is before["ads"]
    assert after["checkout"]["rules"][0]["weights"] == [0.1, 0.9]


def test_an_archived_experiment_is_its_winner_alone_and_sends_no_impression():
    def served(**fields):
        over = allocation({"A": 0, "B": 10_000}, state="concluded", **fields)
        listed, sent = features([over])["features"], []
        sdk = GrowthBook(
            features=listed,
            attributes={"id": "u-1"},
            on_experiment_viewed=lambda result, **_: sent.append(result.key),
        )
        assert sdk.get_feature_value("checkout", "none") == "B"
        return listed["checkout"], sent

    assert served()[1] == ["B"]
    assert served(archived=True) == ({"defaultValue": "B"}, [])
