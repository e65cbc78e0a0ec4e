"""Seeded fuzzing that mangles good input. `NODEWARD_FUZZ=100` tries a hundred times as much."""

import contextlib
import copy
import json
import os
import signal
import tracemalloc
from collections.abc import Iterator, Sequence

from hypothesis import HealthCheck, example, settings
from hypothesis import strategies as st

# Not measures of speed or size: these catch what runs away, and a loaded machine does not spend CPU time faster.
_CPU_SECONDS = 10
_BYTES = 64 * 1024 * 1024

_AWKWARD_NUMBERS = (-1, 0, 2**31, 2**32 - 2, 2**63, 10**400, -(10**400), 1e308, 5e-324, float("inf"), float("nan"))
_AWKWARD_TEXTS = ("", "\0", "\n", "\x1b[2J", "\ud800", "²", "٣", "9" * 5000, "[" * 5000, "(" * 5000, "[1-99999999]")
_GONE = object()

_texts = st.sampled_from(_AWKWARD_TEXTS) | st.text(max_size=8)
_scalars = st.sampled_from((None, True, False, *_AWKWARD_NUMBERS)) | _texts


def fuzz(examples: int) -> settings:
    return settings(
        max_examples=examples * int(os.environ.get("NODEWARD_FUZZ", "1")),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[HealthCheck.too_slow],
    )


@contextlib.contextmanager
def bounded() -> Iterator[None]:
    def overrun(*_):
        raise AssertionError(f"still at it after {_CPU_SECONDS} s of CPU time")

    before = signal.signal(signal.SIGVTALRM, overrun)
    signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS)
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < _BYTES
    finally:
        tracemalloc.stop()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


@st.composite
def mangled_bytes(draw, samples: Sequence[bytes]) -> bytes:
    """A sample in which stretches are cut out, repeated, or replaced by noise or a piece of another sample."""
    data = draw(st.sampled_from(samples))
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(data)))
        end = start + draw(st.integers(0, 40))
        filling = draw(
            st.sampled_from([data[start:end] * times for times in (0, 2, 3000)])
            | st.binary(max_size=8)
            | _texts.map(lambda text: text.encode(errors="surrogatepass"))
            | st.sampled_from(samples).map(lambda other, start=start: other[start % (len(other) + 1) :])
        )
        data = data[:start] + filling + data[end:]
    return data


@st.composite
def mangled_document(draw, documents: Sequence[dict]) -> dict:
    """A document in which values are dropped, pushed to an extreme, or replaced by those of another type."""
    document = copy.deepcopy(draw(st.sampled_from(documents)))
    for _ in range(draw(st.integers(1, 2))):
        holder, key = draw(st.sampled_from(list(_places(document))))
        old = holder[key]
        alike = st.sampled_from(_AWKWARD_NUMBERS)
        if isinstance(old, str):
            alike = st.builds(lambda at, text, old=old: old[:at] + text + old[at:], st.integers(0, len(old)), _texts)
        new = draw(alike | st.sampled_from([_GONE, [], {}, [old], {"a": old}]) | _scalars)
        if new is _GONE:
            del holder[key]
        else:
            holder[key] = copy.copy(new)
    return document


def mangled_json(documents: Sequence[dict]) -> st.SearchStrategy[bytes]:
    """Mostly well-formed JSON, as little else gets past the first step of a parser."""
    well_formed = mangled_document(documents).map(lambda document: json.dumps(document).encode())
    noisy = mangled_bytes([json.dumps(document).encode() for document in documents])
    return st.integers(0, 4).flatmap(lambda roll: noisy if roll == 4 else well_formed)


def with_each_extreme(documents: Sequence[dict], **others):
    """A decorator that adds, as `payload`, each awkward value in each place. Chance alone would take long to."""

    def decorate(test):
        for document in copy.deepcopy(documents):
            for holder, key in list(_places(document)):
                old = holder[key]
                extremes = [old + text for text in _AWKWARD_TEXTS] if isinstance(old, str) else _AWKWARD_NUMBERS
                for extreme in extremes:
                    holder[key] = extreme
                    test = example(payload=json.dumps(document).encode(), **others)(test)
                holder[key] = old
        return test

    return decorate


def _places(holder) -> Iterator[tuple]:
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        yield holder, key
        if isinstance(value, dict | list):
            yield from _places(value)
