"""Counting the work in one turn of the event loop, so that no test has to time it."""

import asyncio
import threading
import weakref


def at_once(coroutine):
    """The result of one that has too few nodes to pause for."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("it has paused")


class Calls:
    """How often a function is called: in all, and at most within one turn of the event loop."""

    def __init__(self, monkeypatch, owner, name):
        self.total = self.most_in_a_turn = self._in_this_turn = 0
        function = getattr(owner, name)

        def counted(*arguments, **keywords):
            if not self._in_this_turn:
                asyncio.get_running_loop().call_soon(setattr, self, "_in_this_turn", 0)
            self.total += 1
            self._in_this_turn += 1
            self.most_in_a_turn = max(self.most_in_a_turn, self._in_this_turn)
            return function(*arguments, **keywords)

        monkeypatch.setattr(owner, name, counted)


def threads_of(monkeypatch, owner, name):
    """For each call, whether it ran off the event loop."""
    function, loop_thread, found = getattr(owner, name), threading.get_ident(), []

    def noted(*arguments, **keywords):
        found.append(threading.get_ident() != loop_thread)
        return function(*arguments, **keywords)

    monkeypatch.setattr(owner, name, noted)
    return found


class Freed:
    """How many of the objects that it watches are freed: in all, and at most within one turn."""

    def __init__(self, monkeypatch):
        self.calls = Calls(monkeypatch, self, "_note")

    def _note(self):
        pass

    def watch(self, it):
        weakref.finalize(it, self._note)
        return it
