"""Managing experiments over HTTP, on real Redis."""

from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from banditd.store.archive import read_results
from banditd_sim.demo.redis_server import RedisServer
from tests.api.conftest import AB, TOKEN, archive, client_of, stored
from tests.support.direct import PARTITION, T0, Direct
from tests.support.model import conversion, impression

ALL = "/v1/experiments"
NEW, CHECKOUT = f"{ALL}/new", f"{ALL}/checkout"
ABC = {"arms": ["A", "B", "C"]}
EVERY_CALL = [
    ("GET", ALL),
    *((method, CHECKOUT) for method in ("GET", "PUT", "DELETE")),
    *(("POST", f"{CHECKOUT}/{action}") for action in ("pause", "resume", "conclude")),
]


def refusal(reply):
    return reply.status_code, reply.json()["key"]


def test_a_put_creates_once_and_then_changes_nothing(api, direct):
    first = api.put(NEW, json=AB | {"ends": "2h"})
    revision = stored(direct).revision
    again = api.put(NEW, json=first.json()["definition"])
    assert (first.status_code, again.status_code) == (201, 200)
    assert (first.json(), first.headers["etag"]) == (again.json(), again.headers["etag"])
    assert stored(direct).revision == revision
    assert api.get(ALL).json()["experiments"]["new"] == first.json()


def test_a_new_experiment_counts_from_the_end_of_the_topic(api, direct):
    api.put(NEW, json=AB)
    assert stored(direct).find("new").since == {PARTITION: (700, "the-id")}


def test_get_has_the_definition_and_exact_counts(api, direct):
    direct.feed([impression("u", "B", T0), conversion("u", T0 + 1)])
    found = api.get(CHECKOUT).json()
    assert (found["state"], found["definition"]) == ("running", ABC)
    assert [arm["conversions"] for arm in found["status"]["arms"].values()] == [0, 1, 0]


def test_pause_conclude_and_resume_are_stored_and_a_put_undoes_none(api, direct):
    paused = api.post(f"{CHECKOUT}/pause")
    assert api.post(f"{CHECKOUT}/pause").headers["etag"] == paused.headers["etag"]
    assert api.put(CHECKOUT, json=ABC | {"floor": 0.1}).json()["state"] == "paused"
    assert refusal(api.post(f"{CHECKOUT}/conclude", json={"arm": "Z"})) == (422, "arm")
    assert refusal(api.post(f"{CHECKOUT}/conclude", json={})) == (422, "arm")
    assert api.post(f"{CHECKOUT}/conclude", json={"arm": "c"}).json()["winner"] == "C"
    assert refusal(api.put(CHECKOUT, json=AB)) == (409, "arms")
    assert stored(direct).find("checkout").winner == "C"
    assert api.post(f"{CHECKOUT}/resume").json()["state"] == "running"


def test_an_experiment_past_its_end_is_not_resumed(api):
    api.put(NEW, json=AB | {"ends": "2020-01-01T00:00:00Z"})
    assert refusal(api.post(f"{NEW}/resume")) == (409, "ends")


def test_a_deleted_experiment_is_gone_and_its_name_is_free(api, direct):
    direct.feed([impression("u", "B", T0)])
    assert api.delete(CHECKOUT).status_code == 204
    for method, path in EVERY_CALL[1:]:
        if method != "PUT":
            assert api.request(method, path, json={"arm": "A"}).status_code == 404
    assert direct.store.one("KEYS", f"{direct.config.namespace}*counts*") == []
    assert api.put(CHECKOUT, json=AB).status_code == 201


@pytest.mark.parametrize("lapse", [False, True])
def test_an_archived_experiment_can_be_read_and_deleted_but_not_changed(api, direct, lapse):
    direct.feed([impression("u", "B", T0)])
    archive(direct, "checkout", lapse=lapse)
    assert ("checkout" in api.get(ALL).json()["experiments"]) != lapse
    found = api.get(CHECKOUT).json()
    assert (found["state"], found["status"]["arms"]["B"]["impressions"]) == ("archived", 1)
    repeated = api.put(CHECKOUT, json=ABC)
    assert (repeated.status_code, repeated.json()["state"]) == (200, "archived")
    assert api.put(CHECKOUT, json=AB).status_code == 409
    assert api.post(f"{CHECKOUT}/resume").status_code == 409
    assert api.delete(CHECKOUT).status_code == 204
    assert read_results(direct.store, ["checkout"]) == {}
    assert api.get(CHECKOUT).status_code == 404
    assert api.put(CHECKOUT, json=AB).status_code == 201


def test_a_replica_that_was_not_asked_for_long_revives_nothing(api, direct):
    api.get(ALL)
    archive(direct, "checkout", lapse=True)
    api.put(NEW, json=AB)
    assert list(stored(direct).entries) == ["new"]


def test_a_change_on_a_stale_reading_is_refused(api, direct):
    stale = {"If-Match": api.get(CHECKOUT).headers["etag"]}
    fresh = client_of(direct).post(f"{CHECKOUT}/pause", headers=stale).headers["etag"]
    assert api.put(CHECKOUT, json=AB, headers=stale).status_code == 412
    assert api.post(f"{CHECKOUT}/resume", headers=stale).status_code == 412
    assert api.delete(CHECKOUT, headers=stale).status_code == 412
    assert api.put(NEW, json=AB, headers={"If-Match": "*"}).status_code == 412
    assert api.put(CHECKOUT, json=AB, headers={"If-None-Match": "*"}).status_code == 412
    assert api.put(CHECKOUT, json=AB, headers={"If-Match": f'"1", {fresh}'}).status_code == 200


def test_racing_writers_on_several_replicas_lose_no_update(direct):
    def write(writer):
        with client_of(direct) as api:
            created = api.put(NEW, json=AB, headers={"If-None-Match": "*"}).status_code
            api.put(f"{ALL}/own-{writer}", json=AB)
            for arm in (f"{writer}-{n}" for n in range(3)):
                status = 412
                while status == 412:
                    read = api.get(CHECKOUT)
                    arms = [*read.json()["definition"]["arms"], arm]
                    unchanged = {"If-Match": read.headers["etag"]}
                    status = api.put(CHECKOUT, json={"arms": arms}, headers=unchanged).status_code
            return created

    with ThreadPoolExecutor(4) as threads:
        assert sorted(threads.map(write, range(4))) == [201, 412, 412, 412]
    assert len(stored(direct).find("checkout").definition.arms) == 3 + 4 * 3
    assert len(stored(direct).live) == 2 + 4


@pytest.mark.parametrize("name", ["a/b", "two words", "a/pause", "50% ?#", "ünï 😀", "a/", "/../a"])
def test_a_name_may_hold_slashes_and_spaces(api, direct, name):
    path = f"{ALL}/{quote(name, safe='')}"
    assert api.put(path, json=AB).status_code == 201
    assert api.post(path).status_code == 405
    assert api.post(f"{path}/pause").json()["name"] == name
    assert stored(direct).find(name).paused
    assert api.delete(path).status_code == 204


def test_a_slash_need_not_be_encoded(api):
    api.put(f"{ALL}/news/1", json=AB)
    assert api.post(f"{ALL}/news/1/pause").json()["name"] == "news/1"


@pytest.mark.parametrize("name", ["", "%20", "%7Ba%7D", "%2E%2E", "x" * 129, "%1B", "%FF"])
def test_a_name_that_the_file_would_refuse_is_refused(api, name):
    assert refusal(api.put(f"{ALL}/{name}", json=AB)) == (422, "name")


def test_a_twin_of_another_name_is_refused(api):
    assert api.put(f"{ALL}/CheckOut", json=AB).status_code == 409


@pytest.mark.parametrize(
    ("change", "status", "key"),
    [
        ({"arms": ["A"]}, 422, "arms"),
        ({"arms": ["A", "a"]}, 422, "arms"),
        ({"window": 5}, 422, "window"),
        ({"ends": "soon"}, 422, "ends"),
        ({"ends": "999999999w"}, 422, "ends"),
        ({"metrics": {"m": {"goal": "g", "cap": -1}}}, 422, "metrics.m.cap"),
        ({"transform": "env"}, 422, "transform"),
        ({"events": {"transform": "env"}}, 422, "events"),
        ({"window": "1h"}, 409, "window"),
    ],
)
def test_a_refusal_names_the_key_and_changes_nothing(api, direct, change, status, key):
    reply = api.put(CHECKOUT, json=ABC | change)
    assert refusal(reply) == (status, key)
    assert reply.json()["error"].startswith(f"{key}: ")
    assert stored(direct) == direct.catalog


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"", 400, "JSON object"),
        (b"[]", 400, "JSON object"),
        (b'{"arms": ["\xff", "B"]}', 400, "JSON object"),
        (b'{"arms": ["\\ud800", "B"]}', 400, "JSON object"),
        (b'{"ends":' + b"[" * 50_000, 400, "nested"),
        (b" " * 300_000, 413, "256 KiB"),
    ],
    ids=range(6),
)
def test_a_body_that_cannot_be_read_is_refused(api, body, status, words):
    reply = api.put(NEW, content=body)
    assert reply.status_code == status
    assert words in reply.json()["error"]


def test_brackets_in_text_are_no_nesting(api):
    assert api.put(NEW, json={"arms": ['"' + "[" * 20, "B"]}).status_code == 201


@pytest.mark.parametrize(
    ("token", "header", "status"),
    [
        (None, "Bearer None", 403),
        ("", "Bearer ", 403),
        (TOKEN, "", 401),
        (TOKEN, f"Bearer {TOKEN[:-1]}", 401),
        (TOKEN, f"Basic {TOKEN}", 401),
        (TOKEN, b"Bearer \xe9", 401),
    ],
)
def test_without_the_token_nothing_is_read_or_changed(direct, token, header, status):
    with client_of(direct, token) as api:
        for method, path in EVERY_CALL:
            reply = api.request(method, path, json=AB, headers={"Authorization": header})
            assert reply.status_code == status
            assert TOKEN not in reply.text
    assert stored(direct) == direct.catalog


def test_nothing_is_changed_while_redis_is_empty_or_away(tmp_path):
    with RedisServer(tmp_path) as server:
        direct = Direct(server.url)
        api = client_of(direct)
        direct.store.one("FLUSHALL")
        assert api.put(CHECKOUT, json=AB).status_code == 503
        assert not stored(direct).revision
    reply = api.put(NEW, json=AB)
    assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
    assert "cannot use Redis" in reply.json()["error"]
