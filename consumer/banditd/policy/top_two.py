"""The policy for those who want the answer soon (after Russo's top-two sampling, 2016).

Thompson sampling starves the arms that it doubts, and so never learns that they lose. This one
gives the leader's closest rivals as much traffic as the leader, until they are beaten.
"""

import numpy as np

from banditd.model.counts import Floats
from banditd.policy.verdict import Standing

_FOR_RIVALS = 0.5  # more, or a sharper choice among them, was slower on three arms and on eight


def top_two_shares(chances: Floats, standing: Standing) -> Floats:
    """Once there is a winner, it is Thompson sampling again."""
    doubt = np.where(standing.unbeaten, np.exp(-np.minimum(standing.behind**2 / 2, 500)), 0)
    rivals = doubt / np.maximum(doubt.sum(axis=-1, keepdims=True), 1e-300)
    shares: Floats = (1 - _FOR_RIVALS) * chances + _FOR_RIVALS * rivals
    shares /= shares.sum(axis=-1, keepdims=True)
    return shares
