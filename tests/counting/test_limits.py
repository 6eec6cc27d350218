"""What one id can cost is bounded."""

from banditd.counting import join
from tests.support.direct import T0, Direct
from tests.support.model import conversion, identify, impression
from tests.support.oracle import observed


def test_an_id_that_everyone_shares_gathers_no_more_than_the_limit(redis_url, monkeypatch):
    monkeypatch.setattr(join, "MOST_LINKED_IDS", 20)
    direct = Direct(redis_url)
    for start in range(0, 100, 10):
        devices = [f"d{i}" for i in range(start, start + 10)]
        direct.feed([impression(None, at=T0, anonymous_id=device) for device in devices])
        direct.feed([identify("guest", device, T0 + 1) for device in devices])
    direct.take_over().feed([identify("u", "d99", T0 + 2), conversion("u", T0 + 3)])
    assert observed(direct.status()).arms == {("checkout", "A"): (81, 1, 1)}
