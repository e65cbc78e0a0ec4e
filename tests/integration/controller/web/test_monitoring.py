"""Metrics, alert rules, the Grafana dashboard and webhooks."""

import json
import re
import subprocess
from collections import defaultdict

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from nodeward_common.config import ConfigError
from nodeward_controller.clock import Clock
from nodeward_controller.config import WebhookConfig
from nodeward_controller.web.webhooks.notifier import Webhooks
from nodeward_controller.web.webhooks.sender import MOST_WAITING
from tests.rigs import REPOSITORY
from tests.rigs.controller import Controller
from tests.rigs.fleet import Fleet
from tests.rigs.mosquitto import Mosquitto
from tests.rigs.tools import need
from tests.rigs.waiting import eventually
from tests.rigs.webhooks import receiving

MONITORING = REPOSITORY / "deploy/monitoring"
RACK = [f"a{number}" for number in range(1, 9)]
SECRET = "T0-hook-secret"


@pytest.fixture(scope="module")
def receiver():
    with receiving() as server:
        yield server


@pytest.fixture(scope="module")
def site(tmp_path_factory, receiver):
    folder = tmp_path_factory.mktemp("monitoring")
    tables = '[clusters.prod]\nracks.r1.nodes = "a[1-8]"\n'
    for hook in ("slack", "flaky", "gone", "hung"):
        (folder / f"{hook}.url").write_text(f"http://127.0.0.1:{receiver.server_port}/{hook}/{SECRET}\n")
        tables += f'[webhooks.{hook}]\nurl_file = "{hook}.url"\ngroup_wait = "6s"\n'
        tables += 'format = "slack"\n' if hook == "slack" else 'events = ["check.muted"]\n'
    with (
        Mosquitto(folder) as broker,
        Controller(folder, broker.url, tables) as controller,
        Fleet(broker.url, [*RACK, "b1", "b2"], heartbeat=2) as fleet,
    ):
        eventually(lambda: controller.cluster()["counts"]["running"] == 10)
        yield controller, fleet


def promtool(*arguments, text=None):
    run = subprocess.run([need("promtool"), *arguments], input=text, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


def rules():
    return [
        rule for group in yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"] for rule in group["rules"]
    ]


def panel_queries():
    panels = json.loads((MONITORING / "grafana.json").read_text())["panels"]
    return [target["expr"].replace("$__rate_interval", "5m") for panel in panels for target in panel["targets"]]


def test_a_dark_rack_is_one_message_whatever_other_webhooks_do(site, receiver):
    controller, fleet = site

    def about_the_rack(hook):
        return [body for body in receiver.tries[hook] if "unreachable: nothing" in body["text"]]

    fleet.fail("b1", message="<!channel> & co")
    fleet.stop(*RACK[:4])
    fleet.stop(*RACK[4:])
    eventually(lambda: len(about_the_rack("flaky")) == 2, timeout=60)
    eventually(lambda: about_the_rack("slack") and about_the_rack("gone"))  # each webhook looks at its own pace
    first, retry = about_the_rack("flaky")
    assert first == retry
    assert [problem["nodes"] for problem in first["problems"] if problem["rack"] == "r1"] == [RACK]

    fleet.boot(*RACK)
    controller.post("clusters/prod/checks/kernel/mute", duration=60)
    eventually(lambda: any("cleared: 8 nodes (a[1-8])" in body["text"] for body in receiver.tries["slack"]))
    (message,) = about_the_rack("slack")
    assert "prod: 8 nodes in rack r1 (a[1-8])" in message["text"]
    assert any("&lt;!channel&gt; &amp; co" in body["text"] for body in receiver.tries["slack"])
    eventually(lambda: any(body["events"] == {"check.muted": 1} for body in receiver.tries["flaky"]))
    assert len(about_the_rack("gone")) == 1
    assert receiver.tries["hung"]

    metrics, diagnoses = controller.metrics(), controller.get("doctor")["items"]
    assert (metrics["webhook_up", "slack"], metrics["webhook_up", "gone"]) == (1, 0)
    assert metrics["webhook_messages_total", "dropped", "gone"] >= 1
    assert "gone cannot be reached: it answered 404" in [each["message"] for each in diagnoses]
    assert SECRET not in controller.output() + json.dumps(diagnoses) + controller.get("/metrics")


async def test_a_webhook_keeps_few_messages_and_does_not_repeat_a_bad_url(tmp_path):
    (url := tmp_path / "url").write_text("http://127.0.0.1:1/")
    webhook = next(iter(Webhooks({"never-run": WebhookConfig(url_file=url)}, Clock())))
    for _ in range(MOST_WAITING + 7):
        webhook.send("{}")
    assert webhook.dropped == 7
    url.write_text(f"hooks.example/{SECRET}")
    with pytest.raises(ConfigError, match="should hold just one URL") as error:
        Webhooks({"bad": WebhookConfig(url_file=url)}, Clock())
    assert SECRET not in str(error.value)


def test_the_metrics_are_well_formed_and_have_all_that_rules_panels_and_docs_name(site):
    controller, fleet = site
    fleet.fail("b1")
    fleet.stop("b2")  # so that nothing answers, and the operation is still there to cancel
    controller.post(f"operations/{controller.order('clear', 'b2')['id']}/cancel")
    fleet.boot("b2")
    eventually(lambda: controller.node("b2")["status"] == "running")
    eventually(lambda: controller.metrics().get(("failing_checks", "gpu", "prod")) == 1)
    metrics, text = controller.metrics(), controller.get("/metrics")
    promtool("check", "metrics", text=text)
    assert metrics["nodes", "prod", "default", "not_ready"] == controller.cluster()["counts"]["not_ready"]
    assert metrics["operation_duration_seconds_count", "prod", "clear", "cancelled"] == 1
    assert not {part for key in metrics for part in key} & set(fleet.names)

    labels = defaultdict(lambda: defaultdict(set))
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            for label, value in {**sample.labels, "": ""}.items():
                labels[sample.name][label].add(value)
    for query in [*panel_queries(), *(rule["expr"] for rule in rules())]:
        for name, matchers in re.findall(r"(nodeward_\w+)(?:{(.*?)})?", query.replace("$cluster", "prod")):
            assert name in labels, query
            for label, values in re.findall(r'(\w+)[=!~]+"(.*?)"', matchers):
                assert set(values.split("|")) <= labels[name][label], query
    reference = (MONITORING.parents[1] / "docs/reference/metrics.md").read_text()
    assert set(re.findall(r"`(nodeward_\w+)` \| (\w+)", reference)) == set(re.findall(r"# TYPE (\w+) (\w+)", text))


def test_every_alert_fires_when_it_should():
    promtool("test", "rules", MONITORING / "alerts.test.yaml")
    cases = yaml.safe_load((MONITORING / "alerts.test.yaml").read_text())["tests"]
    fired = {check["alertname"] for case in cases for check in case["alert_rule_test"] if "exp_alerts" in check}
    assert fired == {rule["alert"] for rule in rules()}


def test_every_panel_is_valid_promql(tmp_path):
    recorded = [{"record": f"panel:{number}", "expr": query} for number, query in enumerate(panel_queries())]
    (tmp_path / "panels.yaml").write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": recorded}]}))
    promtool("check", "rules", tmp_path / "panels.yaml")
