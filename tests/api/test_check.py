"""What `banditd check` says of a sample."""

from banditd.commands.sample import show_sample
from banditd.policy.allocate import rfc3339
from tests.support.direct import HOUR, T0, Direct, messages
from tests.support.model import conversion, impression


def test_events_from_before_the_start_do_not_stand_for_later_ones(redis_url, capsys):
    direct = Direct(redis_url, {"checkout": {"arms": ["A", "B"], "starts": rfc3339(T0)}})
    early = [impression("early", at=T0 - HOUR), conversion("early", T0 - HOUR)]
    later = [impression("on time", at=T0), impression("later", at=T0 + HOUR), impression("untimed")]
    within_skew = conversion("on time", T0 - 1)
    show_sample(direct.config, direct.catalog.live, messages([*early, *later, within_skew]))
    text = " ".join(capsys.readouterr().out.split())
    for part in ("3 impression", "1 conversion", "2 ignored", "dated before 'checkout' starts"):
        assert part in text
