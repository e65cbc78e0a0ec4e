"""Calls that may block for ever, as on a dead NFS server, made in threads that nothing waits for at exit."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


class DaemonThreads(ThreadPoolExecutor):
    """A thread for each call. The standard pool fills up with stuck calls, and then holds up the process's exit."""

    def submit(
        self, call: Callable[Arguments, Value], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Future[Value]:
        future: Future[Value] = Future()

        def work() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        return future


_threads = DaemonThreads()


def in_thread(call: Callable[[], Value]) -> asyncio.Future[Value]:
    """Start a call. Unless it is cancelled, the future is done only when the thread is, so it shows a stuck one."""
    return asyncio.wrap_future(_threads.submit(call))
