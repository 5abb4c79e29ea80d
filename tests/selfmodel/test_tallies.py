import random

import pytest

from metamesh_services.selfmodel.tallies import TOPIC_RESOLUTION, TREND_RESOLUTION, Tally, downsampled, total
from metamesh_services.selfmodel.views import trends

NOW, DAY = 20_000 * 86_400, 86_400


@pytest.mark.parametrize(("resolution", "span"), [(TREND_RESOLUTION, DAY), (TOPIC_RESOLUTION, 30 * DAY)])
def test_a_busy_series_stays_small_loses_nothing_and_is_off_by_at_most_a_slot(resolution, span):
    draw = random.Random(1)
    events = [Tally.of(NOW - draw.uniform(0, span), draw.random() < 0.5, n) for n in range(5000)]
    series = []
    for first in range(0, len(events), 50):
        series = downsampled(series + events[first : first + 50], NOW, resolution)
        assert len(series) <= resolution.most
    assert total(series)[1:] == total(events)[1:]

    def since(tallies, edge):
        return total(tally for tally in tallies if tally.time >= edge).attempts

    edge = NOW - span * 0.4321
    assert since(events, edge) <= since(series, edge) <= since(events, edge - resolution.slots[-1])


def test_a_sum_that_overflows_gives_no_trend():
    recalls = [Tally.of(NOW, True, 1.7e308)] * 2
    assert trends(recalls, [], NOW)["avg_recall_latency"].current is None
