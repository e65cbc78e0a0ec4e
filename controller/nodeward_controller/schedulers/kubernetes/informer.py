"""A local copy of a collection, kept by list and watch."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from http import HTTPStatus
from typing import Generic, NoReturn, TypeVar

from nodeward_controller.bulk import free
from nodeward_controller.schedulers.base import SchedulerError
from nodeward_controller.schedulers.kubernetes.api import Api, ApiError, Json
from nodeward_controller.turns import in_turns

Item = TypeVar("Item")

_PAGE = "500"
_SHORTEST_ROUND = 1.0  # a server that ends every watch at once must not set us spinning
_MOST_FUTILE_WATCHES = 3


def _ignore(_item: object) -> None:
    pass


class Informer(Generic[Item]):
    def __init__(
        self,
        api: Api,
        path: str,
        parse: Callable[[Json], Item],
        params: Mapping[str, str] | None = None,
        index: Callable[[Item], str | None] = _ignore,
    ) -> None:
        self.items: dict[str, Item] = {}
        """By name, or by namespace/name."""
        self.synced = False
        """It has been listed, and nothing has failed since."""
        self._listing = asyncio.Lock()
        self._api = api
        self._path = path
        self._parse = parse
        self._params = params or {}
        self._versions: dict[str, int] = {}
        self._index = index
        self._keys_under: dict[str, set[str]] = {}

    @property
    def is_whole(self) -> bool:
        """During a list, some items are newer than others, so nothing may be concluded from several."""
        return self.synced and not self._listing.locked()

    async def snapshot(self) -> list[Item] | None:
        """It waits for a list that is under way. None unless it is synced."""
        async with self._listing:
            return list(self.items.values()) if self.synced else None

    def under(self, indexed: str) -> list[Item]:
        """Those for which `index` gives this, in the order of their keys."""
        return [self.items[key] for key in sorted(self._keys_under.get(indexed, ()))]

    async def load(self, changed: Callable[[Item], None] = _ignore) -> str:
        """Take in every page. Only a complete list removes an item. Returns the version to watch from."""
        async with self._listing:
            try:
                version = await self._merge_pages(changed)
            except BaseException:
                self.synced = False
                raise
            self.synced = True
        return version

    async def _merge_pages(self, changed: Callable[[Item], None]) -> str:
        unlisted = set(self.items)
        outdated, self._versions = self._versions, {}  # they go back when etcd is restored
        await free(outdated)
        params = {**self._params, "limit": _PAGE}
        while True:
            page = await self._api.get(self._path, params)
            with self._well_formed():
                async for raw in in_turns(page["items"]):
                    unlisted.discard(key := _key(raw))
                    if self.update(raw):
                        changed(self.items[key])
                version: str = page["metadata"]["resourceVersion"]
            if not (more := page["metadata"].get("continue")):
                break
            params["continue"] = more
        async for key in in_turns(unlisted):
            if (gone := self.remove(key)) is not None:
                changed(gone)
        return version

    async def keep(self, listed: Callable[[], None], changed: Callable[[Item], None] = _ignore) -> NoReturn:
        """Call `listed` after each list, and `changed` with each item that comes, changes or goes. Ends on an error."""
        try:
            while True:
                version = await self.load(changed)
                listed()
                with _until_expired():
                    await self._follow(version, changed)
                await asyncio.sleep(_SHORTEST_ROUND)
        finally:
            self.synced = False

    def update(self, raw: Json) -> bool:
        """Take in an object if it is newer than ours: a write's reply and the watch overtake each other."""
        with self._well_formed():
            key, version = _key(raw), _version(raw)
            if version <= self._versions.get(key, -1):
                return False
            item = self._parse(raw)
        before = self.items.get(key)
        self._unindex(key)
        self.items[key], self._versions[key] = item, version
        if indexed := self._index(item):
            self._keys_under.setdefault(indexed, set()).add(key)
        return before != item

    def remove(self, key: str) -> Item | None:
        self._unindex(key)
        self._versions.pop(key, None)
        return self.items.pop(key, None)

    async def clear(self) -> None:
        self.synced = False
        await free(self._keys_under, self._versions, self.items)

    def _unindex(self, key: str) -> None:
        if key in self.items and (indexed := self._index(self.items[key])):
            self._keys_under[indexed].remove(key)
            if not self._keys_under[indexed]:
                del self._keys_under[indexed]

    async def _follow(self, version: str, changed: Callable[[Item], None]) -> NoReturn:
        """Each watch resumes where the last one ended. If none lasts or brings anything, our copy is going stale."""
        now, futile = asyncio.get_running_loop().time, 0
        while True:
            async with self._api.watch(self._path, {**self._params, "resourceVersion": version}) as events:
                began, latest = now(), await self._take_in(events, changed)
            too_soon_by = began + _SHORTEST_ROUND - now()
            futile = futile + 1 if too_soon_by > 0 and not latest else 0
            if futile == _MOST_FUTILE_WATCHES:
                raise SchedulerError(f"{futile} watches of {self._path} in a row ended at once; does a proxy cut them?")
            version = latest or version
            await asyncio.sleep(too_soon_by)

    async def _take_in(self, events: AsyncIterator[tuple[str, Json]], changed: Callable[[Item], None]) -> str | None:
        """Returns the last event's version."""
        version = None
        with self._well_formed():
            async for kind, raw in events:
                version = raw["metadata"]["resourceVersion"]
                if kind == "DELETED":
                    if (gone := self.remove(_key(raw))) is not None:
                        changed(gone)
                elif kind != "BOOKMARK" and self.update(raw):
                    changed(self.items[_key(raw)])
        return version

    @contextlib.contextmanager
    def _well_formed(self) -> Iterator[None]:
        try:
            yield
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise SchedulerError(f"the API server's reply for {self._path} is not as expected: {error!r}") from error


@contextlib.contextmanager
def _until_expired() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.code != HTTPStatus.GONE:
            raise


def _key(raw: Json) -> str:
    metadata = raw["metadata"]
    return "/".join(filter(None, (metadata.get("namespace"), metadata["name"])))


def _version(raw: Json) -> int:
    return int(raw["metadata"]["resourceVersion"])
