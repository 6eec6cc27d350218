import numpy as np

from banditd.model.counts import Amounts, gather

T0 = 1_767_225_600_000
YEAR_MS = 365 * 86_400_000


def rows_at(times_ms, row):
    return Amounts(
        np.array(times_ms), np.zeros(len(times_ms), int), np.tile(row, (len(times_ms), 1))
    )


def joined(*parts):
    return Amounts(
        *(np.concatenate(column) for column in zip(*(vars(p).values() for p in parts), strict=True))
    )


def test_a_year_of_traffic_takes_a_bounded_number_of_periods():
    ages = np.unique(np.geomspace(1, YEAR_MS, 200_000).astype(int))
    history = gather(rows_at(T0 - ages, [1.0, 0, 0, 0, 0]), 1, T0)
    assert len(history.starts_ms) < 220
    assert history.counts[:, 0, 0].sum() == len(ages)


def test_a_conversion_finds_its_impression_after_any_merging():
    rng = np.random.default_rng(0)
    rows, shown = rows_at([T0], [1.0, 0, 0, 0, 0]), [T0]
    for now in T0 + rng.exponential(5000, 300).cumsum().astype(int):
        merged = gather(joined(rows, rows_at([now], [1.0, 0, 0, 0, 0])), 1, now)
        rows = rows_at(merged.starts_ms, [0.0] * 5)
        rows.counts[:] = merged.counts[:, 0]
        shown.append(now)
    counts = gather(joined(rows, rows_at(shown, [0, 1.0, 0, 0, 0])), 1, now).counts
    assert (counts[..., 0] == counts[..., 1]).all()


def test_no_period_spans_the_pinned_time():
    history = gather(
        rows_at([*range(T0, T0 + 100), T0 + YEAR_MS], [1.0, 0, 0, 0, 0]), 1, T0 + YEAR_MS, T0 + 37
    )
    assert history.counts[:, 0, 0].tolist() == [37, 63, 1]
