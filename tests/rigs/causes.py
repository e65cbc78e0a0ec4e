"""Asserting on why something is so by its code and fields, and not by its sentence."""

import contextlib

import pytest

import nodeward_controller.daemon  # noqa: F401 - it imports every module that lists codes
from nodeward_controller.model.errors import Refused
from nodeward_controller.model.reasons import Code, Reason

CODES = [member.code for group in Code.__subclasses__() for member in group]


def has(cause, code: str, /, **fields) -> bool:
    """Whether it, or a cause within it, has the code and these fields. It may be a Reason, a Cause or its JSON."""
    return any(fields.items() <= found.items() for found in fields_of(cause, code))


def fields_of(cause, code: str) -> list[dict]:
    """Of each cause within it that has the code."""
    assert code in CODES, f"there is no code {code}"
    cause = cause.as_cause() if isinstance(cause, Reason) else cause
    cause = cause.model_dump() if hasattr(cause, "model_dump") else cause
    if isinstance(cause, list):
        return [found for each in cause for found in fields_of(each, code)]
    if not isinstance(cause, dict):
        return []
    return [cause["fields"]] * (cause["code"] == code) + fields_of(list(cause["fields"].values()), code)


@contextlib.contextmanager
def refused(code: str, /, **fields):
    with pytest.raises(Refused) as raised:
        yield
    assert has(raised.value.reason, code, **fields), raised.value.reason
