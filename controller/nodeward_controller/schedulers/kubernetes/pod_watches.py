"""Following the pods of the nodes that are being drained, with a bounded number of watches."""

import asyncio
import contextlib
from collections.abc import Iterator
from http import HTTPStatus
from typing import NoReturn

from nodeward_controller.schedulers.kubernetes.api import Api, ApiError
from nodeward_controller.schedulers.kubernetes.informer import Informer
from nodeward_controller.schedulers.kubernetes.pods import Pod
from nodeward_controller.turns import wake_in_turns

_MOST_WATCHED_SINGLY = 16
"""Further nodes share a watch on every pod, which would cost a large cluster too much for just a few drains."""
_POLL_EVERY = 1.0


def pod_informer(api: Api, node: str | None) -> Informer[Pod]:
    """For one node's pods, or for all that have a node."""
    chosen = {"fieldSelector": f"spec.nodeName={node}" if node else "spec.nodeName!="}
    return Informer(api, "/api/v1/pods", Pod.parse, chosen, index=lambda pod: pod.node)


class PodWatch:
    def __init__(self, informer: Informer[Pod]) -> None:
        self.followers: dict[str, set[asyncio.Event]] = {}
        """By node. Each is set when that node's pods have changed, and when the watch has failed."""
        self._informer = informer
        self.task = asyncio.create_task(self._run())
        self.task.add_done_callback(self._ended)

    def pods_on(self, node: str) -> list[Pod] | None:
        """None while they are being listed. Raises what the watch has failed with."""
        if self.task.done():
            self.task.result()
        return self._informer.under(node) if self._informer.is_whole else None

    def wake(self, node: str | None) -> None:
        for follower in self.followers.get(node or "", ()):
            follower.set()

    def wake_all(self) -> None:
        wake_in_turns(list(self.followers), self.wake)

    async def _run(self) -> NoReturn:
        try:
            await self._keep()
        finally:
            await self._informer.clear()

    async def _keep(self) -> NoReturn:
        """With the right to list pods but not to watch them, a drain is slower but still works."""
        try:
            await self._informer.keep(self.wake_all, self._changed)
        except ApiError as error:
            if error.code != HTTPStatus.FORBIDDEN:
                raise
        while True:
            await self._informer.load(self._changed)
            self.wake_all()
            await asyncio.sleep(_POLL_EVERY)

    def _changed(self, pod: Pod) -> None:
        self.wake(pod.node)

    def _ended(self, task: asyncio.Task[NoReturn]) -> None:
        if not task.cancelled() and task.exception():
            self.wake_all()


class PodWatches:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._watches: dict[str | None, PodWatch] = {}
        """By node, and under None the shared one."""

    @contextlib.contextmanager
    def following(self, node: str, changed: asyncio.Event) -> Iterator[PodWatch]:
        has_own = node in self._watches or (None not in self._watches and len(self._watches) < _MOST_WATCHED_SINGLY)
        scope = node if has_own else None
        if (watch := self._watches.get(scope)) is None or watch.task.done():
            watch = self._watches[scope] = PodWatch(pod_informer(self._api, scope))
        watch.followers.setdefault(node, set()).add(changed)
        try:
            yield watch
        finally:
            watch.followers[node].remove(changed)
            if not watch.followers[node]:
                del watch.followers[node]
            if not watch.followers:
                watch.task.cancel()
                if self._watches.get(scope) is watch:
                    del self._watches[scope]

    def wake(self, node: str | None) -> None:
        """What decides the fate of that node's pods has changed, or with None of any node's."""
        for watch in self._watches.values():
            if node:
                watch.wake(node)
            else:
                watch.wake_all()
