"""OpenFeature's stock providers get the arm that every other route gives."""

import json
import select
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from banditd_schemas.allocation import Allocation
from tests.edges.allocations import allocation
from tests.support.direct import Direct
from tests.support.node import run_node
from tests.web.site import CHECKOUT, many, running_site

EXAMPLES = Path(__file__).parents[2] / "examples/openfeature"
BULK, ONE = "/ofrep/v1/evaluate/flags", "/ofrep/v1/evaluate/flags/checkout"
USERS = [f"u-{i}" for i in range(50)] + [f"é😀{i}" for i in range(10)]
ARCHIVED = allocation({"A": 0, "B": 10_000}, name="old", state="concluded", archived=True)


@pytest.fixture(scope="module")
def server():
    with running_site(id_attribute="account") as site:
        yield site


@pytest.fixture
def site(server):
    server.publish(CHECKOUT, ARCHIVED)
    return server


def impressions_from(example, *arguments):
    if example.endswith(".py"):
        printed = subprocess.check_output([sys.executable, EXAMPLES / example, *arguments])
    else:
        printed = run_node(example, *arguments, folder=EXAMPLES)
    return [json.loads(line) for line in printed.splitlines()]


@pytest.mark.parametrize("example", ["service.py", "service.mjs", "browser.mjs"])
def test_each_example_sends_impressions_that_count_in_the_users_segment(site, example, redis_url):
    sent = impressions_from(example, site.url, "checkout", "Mobile", *USERS)
    arms = [CHECKOUT.arm_of(user, {"device": "mobile"}) for user in USERS]
    assert [(each["unit_id"], each["arm"]) for each in sent] == list(zip(USERS, arms, strict=True))
    assert arms != list(map(CHECKOUT.arm_of, USERS))

    definition = {"arms": ["A", "B", "C"], "segments": {"device": ["mobile"]}}
    status = Direct(redis_url, {"checkout": definition}).feed(sent).status()
    (mobile,) = (s for s in status.experiments["checkout"].segments if "mobile" in s.when.values())
    assert [mobile.arms[arm].impressions for arm in "ABC"] == list(map(arms.count, "ABC"))


@pytest.mark.parametrize("example", ["service.py", "service.mjs", "browser.mjs"])
@pytest.mark.parametrize("experiment", ["old", "unknown"])
def test_no_impression_is_sent_for_an_archived_or_unknown_experiment(site, example, experiment):
    assert impressions_from(example, site.url, experiment, "mobile", "u-1") == []


def test_single_and_bulk_on_both_ports_agree_with_the_published_allocation(site):
    published = site.edges.get("/v1/allocations/checkout").content
    rule = msgspec.json.decode(published, type=Allocation)
    for i, user in enumerate(USERS[-20:]):
        context = {"targetingKey": user, "device": ["mobile", "tv", None, {}][i % 4]}
        arm = rule.arm_of(user, context)
        flag = {"key": "checkout", "value": arm, "variant": arm, "reason": "SPLIT"}
        flag["metadata"] = {"version": rule.version}
        for port in (site.edges, site.operators):
            assert port.post(ONE, json={"context": context}).json() == flag
            assert flag in port.post(BULK, json={"context": context}).json()["flags"]


def test_the_id_is_the_id_attribute_or_else_the_targeting_key_and_may_be_a_number(site):
    for i in range(12):
        for context in ({"targetingKey": i}, {"targetingKey": "another", "account": str(i)}):
            flag = site.edges.post(ONE, json={"context": context}).json()
            assert flag["value"] == CHECKOUT.arm_of(str(i))


def test_an_archived_experiment_gives_its_winner_even_to_a_user_with_no_id(site):
    running, archived = site.edges.post(BULK, json={"context": {}}).json()["flags"]
    assert running["errorCode"] == "TARGETING_KEY_MISSING"
    assert (archived["value"], archived["reason"]) == ("B", "STATIC")
    assert site.edges.post(f"{BULK}/old").json() == archived


@pytest.mark.parametrize(
    ("path", "body", "status", "code"),
    [
        (ONE, b'{"context": {"plan": "u"}}', 400, "TARGETING_KEY_MISSING"),
        (ONE, b'{"context": {"targetingKey": ""}}', 400, "TARGETING_KEY_MISSING"),
        (ONE + "s", b'{"context": {"targetingKey": "u"}}', 404, "FLAG_NOT_FOUND"),
        (ONE, b'{"context": {"targetingKey": ["u"]}}', 400, "INVALID_CONTEXT"),
        (ONE, b'{"context": {"targetingKey": "%s"}}' % (b"u" * 1025), 400, "INVALID_CONTEXT"),
        (BULK, b'{"context": 3}', 400, "INVALID_CONTEXT"),
        (BULK, b'{"context"', 400, "PARSE_ERROR"),
        (ONE, b'{"context": {"targetingKey": "\xff"}}', 400, "PARSE_ERROR"),
        (ONE, b'{"context": {"x": ' + b"[" * 60_000, 400, "PARSE_ERROR"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_bad_request_gets_the_protocols_error(site, path, body, status, code):
    reply = site.edges.post(path, content=body)
    assert (reply.status_code, reply.json()["errorCode"]) == (status, code)
    assert reply.json()["errorDetails"]
    assert ("key" in reply.json()) == (path != BULK)


def test_a_bulk_etag_holds_until_the_user_or_the_weights_change(site):
    def ask(user, etag=""):
        context = {"targetingKey": user}
        return site.edges.post(BULK, json={"context": context}, headers={"if-none-match": etag})

    etag = ask("u-1").headers["etag"]
    assert (ask("u-1", etag).status_code, ask("u-2", etag).status_code) == (304, 200)
    site.publish(allocation({"A": 10_000}, after=CHECKOUT), ARCHIVED)
    assert ask("u-1", etag).status_code == 200


def test_other_edges_are_answered_while_a_bulk_evaluation_runs(site):
    site.publish(*many(1000))
    body = json.dumps({"context": {"targetingKey": "u" * 1024}}).encode()  # the slowest to hash
    head = b"POST %s HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % (BULK.encode(), len(body))
    answered = 0
    with site.connect(head + body) as bulk:
        while not select.select([bulk], [], [], 0)[0]:
            answered += site.edges.get("/v1/allocations/e0").status_code == 200
        assert bulk.recv(12) == b"HTTP/1.1 200"
    assert answered >= 3
