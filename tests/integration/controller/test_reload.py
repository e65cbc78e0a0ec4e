"""`check`, and SIGHUP on a real controller."""

import re
import signal
import ssl
import subprocess

from nodeward_controller.web.config_file import load_checked
from tests.rigs.controller import Controller
from tests.rigs.fleet import Fleet
from tests.rigs.tools import need
from tests.rigs.waiting import eventually

PROD = "[clusters.prod]\n"


def reload(controller):
    """Returns the line that says how it went."""

    def outcomes():
        return re.findall(r"(?:reloaded the config;|keeping the old config:).*", controller.output())

    earlier = len(outcomes())
    controller.send(signal.SIGHUP)
    return eventually(lambda: outcomes()[earlier:])[0]


def doctor(controller):
    return [(each["status"], each["message"]) for each in controller.get("doctor")["items"] if each["area"] == "config"]


def test_a_reload_takes_up_what_it_can_and_names_what_it_cannot(broker, receiver, tmp_path):
    with Controller(tmp_path, broker.url) as controller, Fleet(broker.url, ["n1", "n2"]) as fleet:
        eventually(lambda: controller.cluster()["counts"]["running"] == 2)
        assert doctor(controller) == [("ok", f"{controller.config} is what runs")]

        (url := tmp_path / "url").write_text(f"http://127.0.0.1:{receiver.server_port}/first")
        tables = PROD + 'automation.mode = "cordon"\npools.big.nodes = "n1"\nracks.r1.nodes = "n2"\n[clusters.test]\n'
        controller.configure(tables + '[webhooks.ops]\nurl_file = "url"\ngroup_wait = 1\n')
        (tmp_path / "bob.token").write_text("new-token")
        (_, to_reload), (status, to_restart) = doctor(controller)
        assert "clusters.prod.automation.mode" in to_reload
        assert "systemctl reload" in to_reload
        assert (status, to_restart.partition(" in ")[2]) == ("warn", "clusters.test; that takes a restart")

        assert "webhooks.ops" in reload(controller)
        eventually(lambda: "until a restart: clusters.test\n" in controller.output())
        assert doctor(controller) == [("warn", to_restart)]
        assert controller.get("clusters/prod/automation")["configured_mode"] == "cordon"
        assert (controller.node("n1")["pool"], controller.node("n2")["rack"]) == ("big", "r1")
        assert [controller.request("GET", "whoami", user=user)[0] for user in ("bob", "new")] == [401, 200]
        (event,) = eventually(lambda: controller.events("config.reloaded"))
        assert event["data"]["keys"] == "automation.mode, pools.big, racks.r1"

        fleet.fail("n1")
        eventually(lambda: "n1" in str(receiver.tries["first"]))
        url.write_text(url.read_text().replace("first", "second"))
        assert reload(controller).endswith("no key")
        fleet.fail("n2")
        eventually(lambda: "n2" in str(receiver.tries["second"]))
        assert "n2" not in str(receiver.tries["first"])

        controller.configure(PROD)
        reload(controller)
        assert [key for key in controller.metrics() if key[0] == "webhook_up"] == []


def test_a_bad_config_leaves_all_of_the_old_one_running(broker, tmp_path):
    good = PROD + 'automation.mode = "drain"\n'
    (tmp_path / "url").write_text("not a URL")
    mistakes = {
        "[clusters.prod": "not valid TOML",
        good + "automation.probaton = 1": "did you mean probation?",
        good + '[webhooks.ops]\nurl_file = "url"': "should hold just one URL",
        good + '[[tokens]]\nname = "twin"\nrole = "admin"\ntoken_file = "vera.token"': "vera and twin are the same",
    }
    with Controller(tmp_path, broker.url) as controller:
        for tables, cause in mistakes.items():
            controller.configure(tables)
            (tmp_path / "bob.token").write_text("new-token")
            assert re.fullmatch(f"keeping the old config: .*{re.escape(cause)}.*", reload(controller))
            ((status, message),) = doctor(controller)
            assert (status, cause in message) == ("fail", True)
            assert controller.get("clusters/prod/automation")["configured_mode"] == "observe"
            assert controller.request("GET", "whoami", user="bob")[0] == 200
        assert controller.metrics()["config_last_reload_successful",] == 0
        checked = controller.tool("check")
        assert (checked.returncode, cause in checked.stderr) == (2, True)

        controller.config.unlink()
        assert "cannot read it" in reload(controller)
        controller.configure(good)
        assert controller.tool("check").stdout == f"{controller.config} is valid\n"
        reload(controller)
        assert controller.get("clusters/prod/automation")["configured_mode"] == "drain"
        assert controller.metrics()["config_last_reload_successful",] == 1


def test_check_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path))
    (config := tmp_path / "controller.toml").touch()
    assert load_checked(config).database.is_relative_to(tmp_path)
    assert list(tmp_path.iterdir()) == [config]


def test_a_reload_serves_a_renewed_certificate_and_keeps_the_old_one_if_the_key_is_wrong(broker, tmp_path):
    def issue(key, key_file="api.key"):
        options = f"req -x509 -nodes -days 2 -subj /CN=api -newkey {key} -keyout {key_file} -out api.crt"
        subprocess.run([need("openssl"), *options.split()], cwd=tmp_path, check=True, capture_output=True)
        return (tmp_path / "api.crt").read_text()

    def served():
        return ssl.get_server_certificate((controller.host, controller.port))

    first = issue("ed25519")
    with Controller(tmp_path, broker.url, '[tls]\ncert_file = "api.crt"\nkey_file = "api.key"\n') as controller:
        issue("ed25519", key_file="other.key")
        assert "the key is not that of the certificate" in reload(controller)
        assert served() == first
        renewed = issue("rsa:2048")
        reload(controller)
        assert served() == renewed
