"""Many streams on one feed, with the real store."""

import asyncio
import json
from datetime import UTC, datetime

import pytest

from nodeward_controller.model.history.events import Event
from nodeward_controller.store.changes import Changes
from nodeward_controller.web import event_streams, views
from nodeward_controller.web.event_streams import EventStreams
from tests.rigs.store import opened


@pytest.fixture
async def store(tmp_path):
    async with opened(tmp_path / "state.db") as store:
        yield store


def events(count, kind="note", cluster="prod"):
    return [Event(cluster, datetime.now(UTC), "alice", kind, "hello", f"n{number % 3}") for number in range(count)]


async def ids(stream, count):
    found = []
    async with asyncio.timeout(30):
        while len(found) < count:
            lines = (await anext(stream)).splitlines()
            found += [json.loads(line.removeprefix("data: "))["id"] for line in lines if line.startswith("data: ")]
    return found


async def joined(streams, after=0, **filters):
    stream = streams.follow("prod", after, filters)
    assert [await anext(stream), await anext(stream)] == [f"id: {after}\n\n", ": keep-alive\n\n"]
    return stream


async def test_thirty_streams_serialise_each_event_once(store, monkeypatch):
    serialised, view = [], views.event
    monkeypatch.setattr(views, "event", lambda number, event: serialised.append(number) or view(number, event))
    streams = EventStreams(store)
    readers = asyncio.gather(*[ids(await joined(streams), 1200) for _ in range(30)])
    for count in (1, 1100, 99):
        await store.commit(Changes(events=events(count)))
    assert await readers == [list(range(1, 1201))] * 30
    assert serialised == list(range(1, 1201))


async def test_a_stalled_stream_misses_nothing_and_keeps_no_frames(store, monkeypatch):
    monkeypatch.setattr(event_streams, "_BATCH", 10)
    monkeypatch.setattr(event_streams, "_MOST_FRAMES", 25)
    streams = EventStreams(store)
    stalled, prompt = await joined(streams), await joined(streams)
    await store.commit(Changes(events=events(200)))
    assert await ids(prompt, 200) == list(range(1, 201))
    assert [len(tail._frames) for tail in streams._tails.values()] == [25]

    assert await ids(stalled, 200) == list(range(1, 201))
    await store.commit(Changes(events=events(1)))
    assert [await ids(stalled, 1), await ids(prompt, 1)] == [[201], [201]]
    await stalled.aclose()
    await prompt.aclose()
    assert not streams._tails


@pytest.mark.parametrize(
    ("filters", "wanted"),
    [
        ({}, [1, 2, 3, 7]),
        ({"node": "n0"}, [1, 7]),
        ({"kind": "other", "actor": "alice"}, [7]),
        ({"kind": "write.started", "node": "n1"}, [5]),
    ],
)
async def test_filters_pass_the_same_to_a_stream_that_keeps_up_and_to_one_that_resumes(store, filters, wanted):
    live = await joined(EventStreams(store), **filters)
    stored = events(3) + events(2, "write.started") + events(1, cluster="test") + events(1, "other")
    await store.commit(Changes(events=stored))
    assert await ids(live, len(wanted)) == wanted
    assert await ids(EventStreams(store).follow("prod", 0, filters), len(wanted)) == wanted
