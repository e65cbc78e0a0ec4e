"""The `enroll` table of the agent's config."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import PlainValidator

from nodeward_common.config import ReadableFile, Section


def _urls(given: object) -> tuple[str, ...]:
    urls = given if isinstance(given, list | tuple) and given else [given]
    for url in urls:
        parts = urlsplit(url if isinstance(url, str) else "")
        if parts.username or parts.password:
            raise ValueError("must hold no credentials; use token_file")
        if parts.scheme != "https" or not parts.hostname or parts.port == 0 or parts.query or parts.fragment:
            raise ValueError(f"must look like https://nodeward.example.com:8470, as it is sent a token; not {url!r}")
    return tuple(str(url).rstrip("/") for url in urls)


class EnrollConfig(Section):
    url: Annotated[tuple[str, ...], PlainValidator(_urls)]
    """The controller's URL, or a list of controllers to try in turn."""
    ca_file: ReadableFile | None = None
    """The CA that signed the controller's certificate. By default, the system's CAs are trusted. The broker's
    certificate is checked against the CA that enrolment returns, unless `broker.ca_file` is set."""
    token_file: ReadableFile
    """A file with the join token, or the pod's projected service-account token. It is read at each enrolment."""
