"""From a log's bytes, as people have them, to blocks of whole lines in constant memory.

The bytes come as chunks. An empty chunk means that a followed log has no more for now, and passes through every stage.
"""

import codecs
import itertools
import json
import re
import zlib
from collections.abc import Iterator

LONGEST_LINE = 64 * 1024

_BLOCK = 1024 * 1024
_SNIFFED = 10
_GZIP = b"\x1f\x8b"
_UNREADABLE = {
    rb"\xfd7zXZ": "is compressed with xz; pipe it through xzcat",
    rb"BZh\d1AY&SY": "is compressed with bzip2; pipe it through bzcat",
    rb"\x28\xb5\x2f\xfd": "is compressed with zstd; pipe it through zstdcat",
    rb"\x04\x22\x4d\x18": "is compressed with lz4; pipe it through lz4cat",
    rb"PK\x03\x04": "is a zip archive; pipe it through unzip -p",
    rb"LPKSHHRH": "is a binary journal; pipe it through journalctl --dmesg --file",
    rb"\x7fELF|%PDF-|\x89PNG|\xff\xd8\xff|\xd0\xcf\x11\xe0": "is not a text file",
}
_COLOUR = re.compile(rb"\x1b\[[\d;]*[mK]")


class Undecodable(Exception):
    """Its text follows the name of the log."""


def is_plain(head: bytes) -> bool:
    """Whether a log that starts so is its own text, byte for byte."""
    return not (head.startswith(_GZIP) or _wide_encoding(head) or _why_unreadable(head))


def decoded(chunks: Iterator[bytes], depth: int = 0) -> Iterator[bytes]:
    head = b""
    for chunk in chunks:
        head += chunk
        if len(head) >= _SNIFFED:
            break
        if not chunk:
            yield b""
    chunks = itertools.chain([head], chunks)
    if problem := _why_unreadable(head):
        raise Undecodable(problem)
    if head.startswith(_GZIP):
        if depth == 3:
            raise Undecodable("is compressed too many times over")
        yield from decoded(_gunzipped(chunks), depth + 1)
    elif encoding := _wide_encoding(head):
        decoder = codecs.getincrementaldecoder(encoding)("replace")
        yield from (text for chunk in chunks if (text := decoder.decode(chunk).encode()) or not chunk)
    else:
        yield from chunks


def _why_unreadable(head: bytes) -> str | None:
    return next((why for signature, why in _UNREADABLE.items() if re.match(signature, head)), None)


def _wide_encoding(head: bytes) -> str | None:
    """UTF-16 or UTF-32. With no byte order mark it must read as Latin text, or the zeros are a crash's."""
    encoding = json.detect_encoding(head)
    if encoding.endswith(("-le", "-be")) and not re.fullmatch("[\x01-\xff]+", head[:8].decode(encoding, "replace")):
        return None
    return None if encoding.startswith("utf-8") else encoding


def _gunzipped(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Not `gzip.open`, which cannot wait for the rest of a header or a trailer that is still being written."""
    member = zlib.decompressobj(16 + zlib.MAX_WBITS)
    for chunk in chunks:
        if not chunk:
            yield b""
        full = False
        while chunk or full:
            if member.eof:  # files that were joined with cat, or padded with zeros
                if not (chunk := chunk.lstrip(b"\0")):
                    break
                member = zlib.decompressobj(16 + zlib.MAX_WBITS)
            try:
                text = member.decompress(chunk, _BLOCK)
            except zlib.error:
                raise Undecodable("is a damaged gzip file") from None
            chunk, full = member.unused_data if member.eof else member.unconsumed_tail, len(text) == _BLOCK
            if text:
                yield text
    if not member.eof:
        raise Undecodable("is a gzip file that was cut short")


class Lines:
    """Holds back the end of a chunk until its line is whole."""

    def __init__(self, position: int = 0, skip: int = 0) -> None:
        self.position = position
        """Bytes of text up to the end of the last whole line."""
        self.overlong = 0
        self._skip = skip
        self._partial = b""
        self._dropped = 0

    def split(self, chunk: bytes) -> bytes:
        """The lines that this chunk completes; a lone newline if it completes none."""
        chunk, self._skip = chunk[self._skip :], max(0, self._skip - len(chunk))
        # A crash leaves a run of zeros in a log, with the next line right behind it.
        chunk = chunk.replace(b"\r", b"\n").replace(b"\0", b"\n")
        if self._dropped:
            end = chunk.find(b"\n")
            self._dropped += end if end >= 0 else len(chunk)
            chunk = chunk[end:] if end >= 0 else b""
        end = chunk.rfind(b"\n") + 1
        whole = self._take(memoryview(chunk)[:end]) if end else b"\n"
        self._partial += chunk[end:]
        if len(self._partial) > LONGEST_LINE:
            self.overlong += 1
            self._partial, self._dropped = self._partial[:LONGEST_LINE], len(self._partial) - LONGEST_LINE
        return whole

    def flush(self) -> bytes:
        """The last line, if it has no newline."""
        return self._take(b"") + b"\n" if self._partial else b""

    def _take(self, rest: bytes | memoryview) -> bytes:
        lines = self._partial + rest
        at_start = not self.position
        self.position += len(lines) + self._dropped
        self._partial, self._dropped = b"", 0
        lines = lines.removeprefix(codecs.BOM_UTF8) if at_start else lines
        if b"\xc2" in lines:  # no-break spaces, from a copy out of a ticket or a chat
            lines = lines.replace("\N{NO-BREAK SPACE}".encode(), b" ")
        return _COLOUR.sub(b"", lines) if b"\x1b" in lines else lines
