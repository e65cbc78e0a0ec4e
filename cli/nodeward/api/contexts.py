"""Named controllers, a small TOML file each. A context names the file of its token, and never holds the token."""

import json
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from nodeward.api.addresses import parse_addresses
from nodeward.api.current_context import current_context, current_context_file
from nodeward.errors import Invalid, NotFound
from nodeward_common.config import NAME_PATTERN, ConfigError, ConfigPath, Name, Section, load_config, read_secret
from nodeward_common.runtime.files import write_atomically
from nodeward_common.runtime.local import config_folder
from nodeward_common.text import did_you_mean


def _addresses(urls: list[str]) -> list[str]:
    try:
        return [address.geturl() for address in parse_addresses(urls, "it")]
    except Invalid as error:
        raise ValueError(str(error)) from None


class Context(Section):
    url: Annotated[list[str], BeforeValidator(lambda x: [x] if isinstance(x, str) else x), AfterValidator(_addresses)]
    token_file: ConfigPath | None = None
    ca_file: ConfigPath | None = None
    cluster: Name | None = None


def names() -> list[str]:
    return sorted(
        file.stem for file in (config_folder() / "contexts").glob("*.toml") if NAME_PATTERN.fullmatch(file.stem)
    )


def load(name: str) -> Context:
    try:
        return load_config(_existing(name), Context)
    except ConfigError as error:
        raise Invalid(str(error)) from None


def read_token(context: Context) -> str | None:
    try:
        return read_secret(context.token_file) if context.token_file else None
    except ConfigError as error:
        raise Invalid(str(error)) from None


def save(name: str, context: Context) -> None:
    values = context.model_dump(mode="json", exclude_none=True)  # JSON's texts and lists of them are TOML's too
    _write(_file(name), "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in values.items()))


def use(name: str) -> None:
    _write(current_context_file(), f"{_existing(name).stem}\n")


def delete(name: str) -> None:
    try:
        _existing(name).unlink()
        if current_context() == name:
            current_context_file().unlink()
    except OSError as error:
        raise Invalid(f"cannot delete {error.filename}: {error.strerror}") from None


def _file(name: str) -> Path:
    if not NAME_PATTERN.fullmatch(name):
        raise Invalid(f"{name!r} is not a name for a context: use letters, digits, dots, dashes and underscores")
    return config_folder() / "contexts" / f"{name}.toml"


def _existing(name: str) -> Path:
    file = _file(name)
    if name not in (known := names()):
        hint = did_you_mean(name, known) or "; `nodeward context list` shows those that there are"
        raise NotFound(f"there is no context {name!r}{hint}")
    return file


def _write(file: Path, text: str) -> None:
    try:
        write_atomically(file, text.encode(), folder_mode=0o700)
    except OSError as error:
        raise Invalid(f"cannot write {file}: {error.strerror}") from None
