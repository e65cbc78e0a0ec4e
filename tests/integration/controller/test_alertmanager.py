"""Reading Alertmanager: its config, the real server, and a stand-in for a proxy in front of it."""

import contextlib
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from nodeward_common.config import ConfigError, load_config
from nodeward_controller.config import ControllerConfig
from nodeward_controller.sources.alertmanager import AlertmanagerConfig
from nodeward_controller.sources.base import SourceError


async def read(url, **table):
    source = AlertmanagerConfig(url=url, **table).connect()
    try:
        return await source.read()
    finally:
        await source.close()


@contextlib.asynccontextmanager
async def answering(handler):
    app = web.Application()
    app.router.add_get("/api/v2/alerts", handler)
    async with TestServer(app, host="127.0.0.1") as server:
        yield f"http://127.0.0.1:{server.port}"


async def test_the_filter_and_the_nodes_label_are_the_sites_to_choose(alertmanager):
    alertmanager.fire("Hot", nodeward=None, instance="n1:9400", team="gpu ops", summary="91 C\nand rising")
    alertmanager.fire("Slow", "n2", team="web")
    ((host, check),) = await read(alertmanager.url, filter=['team =~ "gpu o.*"'], node_label="instance")
    assert (host, check.name, check.status, check.message) == ("n1:9400", "Hot", "fail", r"91 C\nand rising")
    assert [each.host for each in await read(alertmanager.url)] == ["n2"]
    assert len(await read(alertmanager.url, filter=[])) == 2
    with pytest.raises(SourceError, match=r"HTTP 400.*regexp"):
        await read(alertmanager.url, filter=['team=~"("'])


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        (lambda: web.Response(text="<html>Sign in</html>"), "did not answer with a list of alerts"),
        (lambda: web.json_response({}), "did not answer with a list of alerts"),
        (lambda: web.json_response([{"status": "success", "data": []}]), "did not answer with a list of alerts"),
        (lambda: web.Response(status=302, headers={"Location": "/login"}), "HTTP 302"),
        (lambda: web.Response(status=503, text="[]"), "HTTP 503"),
        (lambda: web.Response(text="[" + " " * 2**24 + "]"), "over 16 MiB"),
    ],
)
async def test_what_is_no_list_of_alerts_does_not_pass_for_an_empty_one(reply, complaint):
    async def answer(_request):
        return reply()

    async with answering(answer) as url:
        with pytest.raises(SourceError, match=complaint):
            await read(url)


async def test_an_alert_that_times_out_has_passed_only_once_the_watchdog_was_sent_after_that():
    def alert(name, sent, ends):
        times = {"updatedAt": sent, "endsAt": ends}
        rest = {key: (datetime.now(UTC) + timedelta(seconds=each)).isoformat() for key, each in times.items()}
        return {"labels": {"alertname": name}, "fingerprint": name, "status": {"state": "active"}} | rest

    async def answer(request):
        return web.json_response([watchdog] if "Watchdog" in request.query["filter"] else firing)

    async def statuses():
        return {check.name: check.status for _, check in await source.read()}

    firing, watchdog = [alert("Old", -240, -1), alert("Mended", -10, 230)], alert("Watchdog", -200, 40)
    async with answering(answer) as url:
        source = AlertmanagerConfig(url=url, watchdog="Watchdog").connect()
        assert await statuses() == {"Old": "fail", "Mended": "fail"}
        firing = []
        assert await statuses() == await statuses() == {"Old": "unknown"}
        watchdog = alert("Watchdog", 0, 240)
        assert await statuses() == {}
        await source.close()


async def test_a_token_or_a_password_is_sent(tmp_path):
    seen, secret = [], tmp_path / "secret"
    secret.write_text("open\n")

    async def answer(request):
        seen.append(request.headers["Authorization"])
        return web.json_response([])

    async with answering(answer) as url:
        await read(url, token_file=secret)
        await read(url, user="bob", password_file=secret)
    assert seen == ["Bearer open", "Basic Ym9iOm9wZW4="]


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ('alertmanager.url = "127.0.0.1:9093"', "alertmanager.url: must be Alertmanager's address"),
        ('alertmanager.url = "http://a:b@127.0.0.1"', "must hold no user or password"),
        (
            """alertmanager = {url = "http://127.0.0.1", filter = ['a="b",c="d"']}""",
            r"filter\[0\]: must be one matcher",
        ),
        ('alertmanager = {url = "http://127.0.0.1", user = "bob"}', "go together"),
        ('kubernetes.conditions.NodewardHealthy = "False"', "Nodeward's own"),
        ('kubernetes.conditions.KernelDeadlock = "yes"', "KernelDeadlock: must be 'True' or 'False'"),
        ('slurm.reasons.gpu = "^GPU"', "Nodeward's own"),
        ('slurm.reasons.nhc = "[node_problem"', "nhc: is no regular expression"),
        ('slurm.reasons.nhc = ""', "nhc: must be a regular expression"),
    ],
)
def test_a_mistake_in_a_sources_table_is_named(tmp_path, table, complaint):
    (path := tmp_path / "controller.toml").write_text(f"[clusters.prod]\n{table}")
    with pytest.raises(ConfigError, match=complaint):
        load_config(path, ControllerConfig)


def test_the_clusters_that_a_provider_builds_get_its_sources(tmp_path):
    (path := tmp_path / "controller.toml").write_text("""
        [providers.cloud]
        kind = "exec"
        command = ["true"]
        kubernetes.conditions.KernelDeadlock = true
        alertmanager = {url = "http://127.0.0.1:9093", filter = ['cluster="{cluster}"']}
    """)
    cluster = load_config(path, ControllerConfig).of_cluster("lab", "cloud")
    assert cluster.sources["alertmanager"].filter == ('cluster="lab"',)
    assert cluster.kubernetes.conditions == {"KernelDeadlock": "True"}
