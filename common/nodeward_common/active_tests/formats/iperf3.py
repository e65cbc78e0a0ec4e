"""iperf3: what the receiver got, from its JSON, its JSON stream or its text."""

import re
from collections.abc import Iterator
from typing import Any

from nodeward_common.active_tests.formats.reading import documents, line_with, series_name
from nodeward_common.active_tests.results import Measurement, could_not_run, failed
from nodeward_common.text import count

_JSON = re.compile(r'"connected"\s*:|"sum_received"\s*:|"event"\s*:\s*"(end|error)"|"intervals"\s*:')
_TEXT = re.compile(r"Connecting to host \S+, port|Accepted connection from|\[ ID\].* Interval|iperf3: ")
_ERROR = re.compile(r"iperf3: (error|interrupt|parameter error)")
_SUMMARY = re.compile(
    r"\[ *(\d+|SUM)\](\[\w+-\w\])? +\S+ +sec .{0,40}? ([\d.]+) ([KMGT]?)(bits|Bytes)/sec.{0,80} receiver"
)
_CONNECTED = re.compile(r"local (\S+) port \d+ connected to (\S+) port")
# An error in mid-run is the network's doing only if it is one of these. The others say that a program went away.
_STALLED = re.compile(r"timed out|idle timeout|No route to host|unreachable")


def read(output: str) -> list[Measurement]:
    if _JSON.search(output):
        return [_from_json(run) for run in _runs(output)]
    if not _TEXT.search(output):
        return []
    texts = re.split(r"(?=Connecting to host |Accepted connection from )", output)
    return [_from_text(text) for text in texts if _TEXT.search(text)]


def _runs(output: str) -> Iterator[dict[str, Any]]:
    streamed: dict[str, Any] = {}
    for document in documents(output):
        if "event" not in document:
            yield document
        else:
            streamed["intervals" if document["event"] == "interval" else document["event"]] = document["data"]
    if streamed:
        yield streamed


def _from_json(run: dict[str, Any]) -> Measurement:
    start, end = run.get("start", {}), run.get("end", {})
    settings, connected = start.get("test_start", {}), start.get("connected") or [{}]
    ends = [connected[0][key] for key in ("local_host", "remote_host") if key in connected[0]]
    ends = ends[::-1] if "accepted_connection" in start else ends
    if "error" in run:
        return _between(ends, _trouble(str(run["error"]), began=bool(run.get("intervals"))))
    rates = [end[key]["bits_per_second"] for key in ("sum_received", "sum_received_bidir_reverse") if key in end]
    if not rates and "sum" in end:  # old versions give only what was sent over UDP
        rates = [end["sum"]["bits_per_second"] * (1 - end["sum"].get("lost_percent", 0) / 100)]
    if "accepted_connection" in start and settings.get("reverse"):  # a server that sends is not told what arrived
        rates = [end["sum_sent"]["bits_per_second"]]
    protocol, streams = settings.get("protocol", "TCP"), settings.get("num_streams", 1)
    return _between(ends, _measured(rates, protocol, streams, reverse=bool(settings.get("reverse"))))


def _from_text(text: str) -> Measurement:
    ends = list(found.groups()) if (found := _CONNECTED.search(text)) else []
    ends = ends[::-1] if text.startswith("Accepted") else ends
    if error := line_with(_ERROR, text):
        return _between(ends, _trouble(error, began="/sec" in text))
    rows = _SUMMARY.findall(text.partition("Server output:")[0])
    rates = {}
    for _, direction, number, prefix, unit in rows:  # a sum comes after its streams
        power = " KMGT".index(prefix or " ")
        rates[direction] = float(number) * (1000**power if unit == "bits" else 8 * 1024**power)
    streams = sum(row[0] != "SUM" for row in rows) // (len(rates) or 1)
    protocol = "UDP" if "Datagrams" in text else "TCP"
    return _between(ends, _measured(list(rates.values()), protocol, streams, reverse="Reverse mode" in text))


def _measured(rates: list[float], protocol: str, streams: int, *, reverse: bool) -> Measurement:
    """Of a test in both directions at once, the slower counts."""
    if not rates:
        return could_not_run("the output stops before the end of the run")
    series = series_name(
        "iperf3", protocol, count(streams, "stream"), len(rates) > 1 and "both ways", reverse and "reverse"
    )
    if not min(rates):
        return failed("no data was moved", series)
    return Measurement(series=series, value=round(min(rates) / 1e9, 9), unit="Gb/s")


def _trouble(error: str, *, began: bool) -> Measurement:
    return failed(error) if began and _STALLED.search(error) else could_not_run(error)


def _between(ends: list[str], measurement: Measurement) -> Measurement:
    return measurement.model_copy(update={"nodes": tuple(map(str, ends)) if len(set(ends)) == 2 else ()})
