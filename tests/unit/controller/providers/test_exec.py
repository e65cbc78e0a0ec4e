"""The `exec` provider, against small shell programs."""

import asyncio
import json
import sys

import pytest

from nodeward_common.config import ConfigError, load_config
from nodeward_controller.model.clusters.machines import Machine
from nodeward_controller.providers.base import ProviderError
from nodeward_controller.providers.command import ExecConfig, ExecProvider
from tests.rigs.agents import has_ended
from tests.rigs.processes import Daemon
from tests.rigs.waiting import eventually, eventually_async

_STUCK = 'sleep 300 & echo $! >"$0.new"; mv "$0.new" "$0"; wait'


def shell(source, zero="sh", **config):
    """The verb is $1."""
    return ExecProvider(ExecConfig(kind="exec", command=["sh", "-c", source, str(zero)], **config))


async def test_a_request_reaches_the_program_as_json_and_as_nothing_else(tmp_path):
    provider = shell("""cat >"$0/$1"; echo '{"id": "i-1", "more": 1}'""", tmp_path)
    awkward = "$(id) 'a' \"b\" \N{SNOWMAN}\n" * 10_000  # more than a pipe holds
    assert await provider.create("train", "gpu", "n1", awkward) == "i-1"
    await provider.destroy("train", "i-1")
    created, destroyed = (json.loads((tmp_path / verb).read_text()) for verb in ("create", "destroy"))
    assert created == {"cluster": "train", "pool": "gpu", "node": "n1", "instance_type": awkward}
    assert destroyed == {"cluster": "train", "id": "i-1"}


async def test_ids_go_back_as_they_came_even_after_a_restart(tmp_path):
    listing = '{"machines": [{"id": 7, "node": "a", "pool": "p"}, {"id": "8", "node": "b", "pool": "p"}]}'
    source = f"""[ $1 = list ] && echo '{listing}' || cat >>"$0" """
    log = tmp_path / "log"
    assert await shell(source, log).machines("train") == [Machine("7", "a", "p"), Machine("8", "b", "p")]
    for machine_id in "78":
        await shell(source, log).destroy("train", machine_id)
    assert [json.loads(line)["id"] for line in log.read_text().splitlines()] == [7, "8"]


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        ("", "must print one JSON object, and printed nothing"),
        ("[]", "must print one JSON object, and printed '[]'"),
        ('{"machines": [', "must print one JSON object"),
        ('working... {"machines": []}', "and printed 'working..."),
        (f"{'.' * 180} https://svc:hunter2hunter2@cloud", ". https://***@cloud'"),
        ('{"machines": "token=abc"}', "must be a valid array, not 'token=***"),
        ('{"machines": [{"id": {"token": "abc"}, "node": "a", "pool": "p"}]}', 'not {"token": "***"}'),
        (r'{"machines": [{"id": "\ud800", "node": "a", "pool": "p"}]}', "must print one JSON object"),
        pytest.param("[" * 5000, "must print one JSON object", id="too deep"),
        ('{"error": "throttled"}', "machines: is required"),
        ('{"machines": null}', "machines: must be a valid array"),
        ('{"machines": [{"id": "1", "node": "a"}]}', "machines[0].pool: is required"),
        ('{"machines": [{"id": null, "node": "a", "pool": "p"}]}', "id: must be text or a whole number, not null"),
        (
            json.dumps({"machines": [{"id": 1, "node": node, "pool": "p"} for node in "ab"]}),
            "several machines the id 1",
        ),
    ],
)
async def test_a_doubtful_list_is_an_error_and_never_empty(reply, complaint):
    with pytest.raises(ProviderError) as error:
        await shell('printf %s "$0"', reply).machines("train")
    assert complaint in str(error.value)


@pytest.mark.parametrize(
    ("source", "ending"),
    [
        ("""echo '{"machines": []}'; echo 'no quota' >&2; exit 3""", "`list` exited with 3: no quota"),
        (r"seq 10000 >&2; printf '\033[2Jthe cause\n' >&2; exit 1", r"10000 \x1b[2Jthe cause"),
        (f"echo password={'x' * 50_000} is refused >&2; exit 1", "exited with 1: password=*** is refused"),
        ("exit 2", "exited with 2, and printed nothing"),
        ("kill -9 $$", "ended by signal 9"),
    ],
)
async def test_a_failure_quotes_the_last_words_of_the_program(source, ending):
    with pytest.raises(ProviderError) as error:
        await shell(source).machines("train")
    assert str(error.value).endswith(ending)
    assert len(str(error.value)) < 500


async def test_a_reply_is_read_as_it_was_printed_though_it_looks_like_a_credential():
    provider = shell("""echo '{"id": "svc:vm@zone", "token": 1}'""")
    assert await provider.create("train", "gpu", "n1", "small") == "svc:vm@zone"


async def test_a_program_is_looked_for_beside_the_config(tmp_path):
    (tmp_path / "c.toml").write_text('kind = "exec"\ncommand = ["./absent"]')
    with pytest.raises(ProviderError, match=f"cannot run {tmp_path}/absent: No such file"):
        await ExecProvider(load_config(tmp_path / "c.toml", ExecConfig)).machines("train")
    (tmp_path / "c.toml").write_text('kind = "exec"\ncommand = []')
    with pytest.raises(ConfigError, match="command: must be a program and its arguments"):
        load_config(tmp_path / "c.toml", ExecConfig)


async def test_calls_run_at_the_same_time(tmp_path):
    provider = shell('touch "$0/$$"; until [ $(ls "$0" | wc -l) = 3 ]; do sleep 0.02; done', tmp_path, timeout=30)
    await asyncio.gather(*(provider.destroy("train", name) for name in "abc"))
    assert len(list(tmp_path.iterdir())) == 3


async def test_the_deadline_ends_the_whole_process_group(tmp_path, monkeypatch):
    pid, loop = tmp_path / "pid", asyncio.get_running_loop()
    listing = asyncio.create_task(shell(_STUCK, pid, timeout=120).machines("train"))
    await eventually_async(pid.exists)
    real_time = loop.time
    monkeypatch.setattr(loop, "time", lambda: real_time() + 120)
    with pytest.raises(ProviderError, match="`list` did not end within 2m, and was killed"):
        await asyncio.wait_for(listing, 30)
    await eventually_async(lambda: has_ended(int(pid.read_text())))


def test_the_whole_process_group_dies_with_a_killed_controller(tmp_path):
    pid = tmp_path / "pid"
    command = ["sh", "-c", _STUCK, str(pid)]
    source = f"import asyncio, nodeward_controller.providers.programs as p; asyncio.run(p.run('it', {command}, 300))"
    with Daemon([sys.executable, "-c", source], tmp_path / "log", ready=pid.exists):
        assert not has_ended(int(pid.read_text()))
    eventually(lambda: has_ended(int(pid.read_text())))
