from metamesh_services.watchdog.deploys import Deploys


def note(deploys, times):
    for time in times:
        deploys.note("v2" if 600 <= time < 2000 else "v1", "big", time)


def test_hearing_of_the_same_outputs_again_later_is_no_deploy_but_a_rollback_is():
    deploys = Deploys()
    for _ in ("measurements", "confidences"):
        note(deploys, range(1500))
    assert deploys.arrivals() == [(600, "agent_version", "v2")]
    note(deploys, range(1500, 2100))
    assert deploys.arrivals() == [(600, "agent_version", "v2"), (2000, "agent_version", "v1")]
