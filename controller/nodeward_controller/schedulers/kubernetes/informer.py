"""A local copy of a collection, kept by list and watch."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from http import HTTPStatus
from typing import Generic, NoReturn, TypeVar

from nodeward_controller.schedulers.base import SchedulerError
from nodeward_controller.schedulers.kubernetes.api import Api, ApiError, Json

Item = TypeVar("Item")

_PAGE = "500"
_SHORTEST_ROUND = 1.0  # a server that ends every watch at once must not set us spinning
_MOST_FUTILE_WATCHES = 3


class Informer(Generic[Item]):
    def __init__(
        self, api: Api, path: str, parse: Callable[[Json], Item], params: Mapping[str, str] | None = None
    ) -> None:
        self.items: dict[str, Item] = {}
        """By name, or by namespace/name."""
        self.synced = False
        self._api = api
        self._path = path
        self._parse = parse
        self._params = params or {}
        self._versions: dict[str, int] = {}

    async def load(self) -> str:
        """List every page, or fail and keep the old copy. Returns the version to watch from."""
        items, versions = {}, {}
        params = {**self._params, "limit": _PAGE}
        while True:
            page = await self._api.get(self._path, params)
            with self._well_formed():
                for raw in page["items"]:
                    items[_key(raw)], versions[_key(raw)] = self._parse(raw), _version(raw)
                version: str = page["metadata"]["resourceVersion"]
            if not (more := page["metadata"].get("continue")):
                self.items, self._versions, self.synced = items, versions, True
                return version
            params["continue"] = more

    async def keep(self, changed: Callable[[str | None], None]) -> NoReturn:
        """Call `changed` with None after each complete list, and with a key after each change. Ends on an error."""
        try:
            while True:
                version = await self.load()
                changed(None)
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
            before, self.items[key], self._versions[key] = self.items.get(key), self._parse(raw), version
        return before != self.items[key]

    def remove(self, key: str) -> None:
        self.items.pop(key, None)
        self._versions.pop(key, None)

    async def _follow(self, version: str, changed: Callable[[str | None], None]) -> NoReturn:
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

    async def _take_in(self, events: AsyncIterator[tuple[str, Json]], changed: Callable[[str], None]) -> str | None:
        """Returns the last event's version."""
        version = None
        with self._well_formed():
            async for kind, raw in events:
                version = raw["metadata"]["resourceVersion"]
                if kind == "DELETED":
                    self.remove(_key(raw))
                    changed(_key(raw))
                elif kind != "BOOKMARK" and self.update(raw):
                    changed(_key(raw))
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
