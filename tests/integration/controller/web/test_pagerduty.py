"""A real controller and broker, and a stand-in for PagerDuty that checks each event's format."""

import pytest

from nodeward_common.config import ConfigError, load_config
from nodeward_controller.config import ControllerConfig
from nodeward_controller.web.webhooks.sender import read_endpoints
from tests.rigs.controller import Controller
from tests.rigs.fleet import Fleet
from tests.rigs.pagerduty import ROUTING_KEY, serving
from tests.rigs.waiting import eventually

WEBHOOK = '[webhooks.pager]\nurl_file = "url"\ngroup_wait = "2s"\n'
PAGERDUTY = 'format = "pagerduty"\nrouting_key_file = "key"\n'


def test_each_trigger_gets_its_resolve_across_a_crash_and_an_outage(tmp_path, broker):
    with serving() as (pagerduty, url), Fleet(broker.url, ["a1", "a2", "b1"], heartbeat=5) as fleet:
        (tmp_path / "url").write_text(url)
        (tmp_path / "key").write_text(ROUTING_KEY)
        with Controller(tmp_path, broker.url, f"[clusters.prod]\n{WEBHOOK}{PAGERDUTY}") as controller:
            eventually(lambda: controller.cluster()["counts"]["running"] == 3)
            fleet.fail("a1", "a2", fatal=True, message="fell off the bus")
            fleet.fail("b1", message="too hot " * 60)
            eventually(lambda: pagerduty.sources() == ["a[1-2]", "b1"])
            assert sorted(each.severity for each in pagerduty.open.values()) == ["critical", "error"]

            pagerduty.answer = 429
            fleet.heal("b1")
            eventually(lambda: pagerduty.turned_away)
            controller.kill()
            fleet.heal("a1")
            pagerduty.answer = 202
            controller.start()
            eventually(lambda: pagerduty.sources() == ["a[1-2]"], 60)

            controller.kill()
            fleet.heal("a2")
            controller.start()
            eventually(lambda: not pagerduty.open, 60)
            assert len([each for each in pagerduty.pages if each.severity != "warning"]) == 2
            assert ROUTING_KEY not in controller.output() + str(controller.get("doctor"))


@pytest.mark.parametrize(
    ("keys", "key", "cause"),
    [
        ('format = "pagerduty"', ROUTING_KEY, "routing_key_file go together"),
        ('routing_key_file = "key"', ROUTING_KEY, "routing_key_file go together"),
        (PAGERDUTY, "a-rest-api-key", "32 letters and digits"),
    ],
)
def test_a_mistake_in_its_config_is_named_without_the_key(tmp_path, keys, key, cause):
    (tmp_path / "url").write_text("http://127.0.0.1:1/v2/enqueue")
    (tmp_path / "key").write_text(key)
    (config := tmp_path / "controller.toml").write_text(WEBHOOK + keys)
    with pytest.raises(ConfigError, match=cause) as error:
        read_endpoints(load_config(config, ControllerConfig).webhooks)
    assert key not in str(error.value)
