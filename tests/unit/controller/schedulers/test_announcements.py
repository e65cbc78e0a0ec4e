from datetime import UTC, datetime

import pytest

from nodeward_controller.schedulers.kubernetes.announcements import announcement

AT = datetime(2027, 1, 5, 6, tzinfo=UTC)


@pytest.mark.parametrize(("value", "at"), [("1799128800", AT), ("", None), ("soon", None), ("9" * 63, None)])
def test_a_label_of_gke_that_is_no_time_still_announces(value, at):
    assert announcement({"cloud.google.com/scheduled-maintenance-time": value}, (), {}).at == at


@pytest.mark.parametrize(
    ("status", "message", "expected"),
    [
        ("True", "Redeploy Scheduled: Tue, 05 Jan 2027 06:00:00 GMT. DurationInSeconds: -1.", (AT, True)),
        ("True", "Freeze Scheduled: Tue, 5 Jan 2027 06:00:00 GMT", (AT, False)),
        ("True", "Reboot Started", (None, True)),
        ("True", "Reboot Scheduled: Tue, 99 Jan 2027 06:00:00 GMT", (None, True)),
        ("False", "VM has no scheduled event", None),
        ("Unknown", "", None),
    ],
)
def test_the_condition_of_aks_tells_its_time_and_whether_work_survives(status, message, expected):
    found = announcement({}, (), {"VMEventScheduled": {"status": status, "message": message}})
    assert (found and (found.at, found.stops_work)) == expected


@pytest.mark.parametrize(("taint", "announces"), [("scheduled-maintenance", True), ("rebalance-recommendation", False)])
def test_advice_from_aws_is_no_maintenance(taint, announces):
    assert bool(announcement({}, [{"key": f"aws-node-termination-handler/{taint}"}], {})) == announces
