from metamesh_services.watchdog.diagnosis.deploys import Deploys
from metamesh_services.watchdog.series.timeline import Moment


def test_the_first_version_does_not_arrive_but_a_release_and_its_rollback_do():
    deploys = Deploys()
    for number in range(2100):
        deploys.note("v2" if 600 <= number < 2000 else "v1", "big", Moment(number, number))
    assert [(at.ordinal, name) for at, _, name in deploys.arrivals()] == [(600, "v2"), (2000, "v1")]
