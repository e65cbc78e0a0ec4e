"""Loading a TOML config into a model, with errors that name the file, the key and the cause."""

import json
import re
import tomllib
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, ValidationInfo
from pydantic_core import ErrorDetails

from nodeward_common.durations import parse_duration
from nodeward_common.masking import mask
from nodeward_common.text import did_you_mean

CLUSTER_PLACEHOLDER = "{cluster}"
NAME_PATTERN = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,252}")


class ConfigError(Exception):
    """A mistake that the user can mend. Commands print it and exit 2."""


class Section(BaseModel):
    """A table of a config file. An unknown key is an error, since it is most often a misspelt one."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def _seconds(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a duration, such as 30s")
    return parse_duration(value) if isinstance(value, str) else value


def check_name(value: str) -> str:
    if not NAME_PATTERN.fullmatch(value):
        raise ValueError(f"{value[:80]!r} is not a name: use up to 253 letters, digits, dots, dashes and underscores")
    return value


def is_test_name(value: str) -> bool:
    return len(value) <= 50 and bool(NAME_PATTERN.fullmatch(value))


def _short_name(value: str) -> str:
    if not is_test_name(value):
        raise ValueError(f"{value[:80]!r} is not a name: use up to 50 letters, digits, dots, dashes and underscores")
    return value


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    if "\0" in str(path):
        raise ValueError("must hold no NUL character")
    try:
        return folder / path.expanduser()
    except RuntimeError:
        raise ValueError(f"{path.parts[0]} is no home folder here; write the path out") from None


def _readable(path: Path) -> Path:
    if CLUSTER_PLACEHOLDER in str(path):  # it will exist only once that cluster is built
        return path
    try:
        path.open("rb").close()
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    return path


Duration = Annotated[float, BeforeValidator(_seconds), Field(ge=0, allow_inf_nan=False)]
Name = Annotated[str, AfterValidator(check_name)]
TestName = Annotated[str, AfterValidator(_short_name)]
ConfigPath = Annotated[Path, AfterValidator(_beside_config)]
ReadableFile = Annotated[ConfigPath, AfterValidator(_readable)]

Model = TypeVar("Model", bound=BaseModel)


def server_address(program: str, example: str, secret_key: str) -> AfterValidator:
    """Checks the base URL of a program's HTTP API. Its credential belongs in the file that `secret_key` names."""

    def check(url: str) -> str:
        parts = urlsplit(url)
        if parts.username is not None:
            raise ValueError(f"must hold no user or password: set user and {secret_key} instead")
        is_http = parts.scheme in ("http", "https")
        if not is_http or not parts.hostname or parts.port == 0 or parts.query or parts.fragment:
            raise ValueError(f"must be {program}'s address, such as {example}, not {url!r}")
        return url.rstrip("/")

    return AfterValidator(check)


def load_config(path: Path, model: type[Model]) -> Model:
    """Read and validate a TOML file. Relative paths in it are relative to its folder."""
    text = read_text(path)
    try:
        return model.model_validate(tomllib.loads(text), context={"folder": path.absolute().parent})
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path}: not valid TOML: {error}{_look_alike(text, error)}") from None
    except ValidationError as error:
        raise ConfigError("\n".join(f"{path}: {line}" for line in explain_invalid(error, model))) from None


def _look_alike(text: str, error: tomllib.TOMLDecodeError) -> str:
    """Name the character at fault if the eye would pass it, as it does those pasted from a web page or a chat."""
    if not (place := re.search(r"at line (\d+), column (\d+)", str(error))):
        return ""
    line, column = int(place[1]) - 1, int(place[2]) - 1
    found = text.replace("\r\n", "\n").split("\n")[line][column : column + 1]
    if found == "\r":
        return "; its lines end in CR, so save it with LF"
    return "" if found.isascii() else f"; retype the {unicodedata.name(found, 'character').lower()} there"


def read_text(path: Path) -> str:
    """Read a file as editors save it: UTF-8, with or without a byte order mark, or UTF-16."""
    try:
        raw = path.read_bytes()
        return raw.decode(json.detect_encoding(raw))
    except OSError as error:
        raise ConfigError(f"{path}: cannot read it: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}: line {line} is not UTF-8 text; save the file as UTF-8") from None


def read_secret(path: Path) -> str:
    secret = read_text(path).strip()
    if not secret:
        raise ConfigError(f"{path}: is empty, and should hold a secret")
    return secret


def explain_invalid(error: ValidationError, model: type[BaseModel]) -> list[str]:
    """One `key: cause` line for each mistake."""
    lines = []
    for detail in error.errors():
        parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in detail["loc"] if part != "[key]")
        key = "".join(parts).removeprefix(".")
        lines.append(f"{key}: {_cause(detail, model)}" if key else _cause(detail, model))
    return lines


def _cause(detail: ErrorDetails, model: type[BaseModel]) -> str:
    match detail["type"]:
        case "extra_forbidden":
            return "unknown key" + did_you_mean(str(detail["loc"][-1]), _keys_at(model, detail["loc"][:-1]))
        case "missing":
            return "is required"
        case "model_type" | "dict_type":
            return "must be a table"
        case "too_short" if detail["ctx"]["min_length"] == 1:  # pydantic counts only the entries that were valid
            return "has no valid entry" if detail["input"] else "must not be empty"
        case "value_error":
            return detail["msg"].removeprefix("Value error, ")
    cause = re.sub(r"^(Input|String) should", "must", detail["msg"])
    given = detail["input"]
    is_short = isinstance(given, str | int | float) and len(str(given)) < 80
    return f"{cause}, not {mask(repr(given))}" if is_short else cause  # it may be a command line


def _keys_at(model: type[BaseModel], location: tuple[int | str, ...]) -> list[str]:
    # Parts that are no field, such as a cluster's name or a list's index, leave the model as it is.
    for part in location:
        if field := model.model_fields.get(str(part)):
            model = next(models_in(field.annotation), model)
    return list(model.model_fields)


def models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from models_in(argument)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
