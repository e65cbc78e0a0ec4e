"""The pages, each as its paragraphs."""

from collections.abc import Callable, Iterator
from pathlib import Path

from nodeward_agent import __main__ as agent
from nodeward_agent.config import AgentConfig
from nodeward_controller import __main__ as controller
from nodeward_controller.config import ControllerConfig
from nodeward_controller.web.metrics import METRICS, empty_family
from tools.reference import commands, config_tables
from tools.reference.markdown import code_list, described, table

FOLDER = Path(__file__).parents[2] / "docs/reference"

_NOTICE = "<!-- `make docs` writes this page from the code. Change the docstrings and help texts there. -->"
_ABOUT_KEYS = """\
[Configuration](../configuration.md) explains how to write, check and reload the file. A word in capitals, such as NAME,
stands for a name of your choice. A key with no default is unset until you set it."""


def _commands() -> Iterator[str]:
    yield "# Commands"
    yield (
        "This page lists every command and option of [`nodeward`](#nodeward), [`nodeward-agent`](#nodeward-agent) and\n"
        "[`nodeward-controller`](#nodeward-controller). `--help` prints the same texts. [The guide](../cli.md)\n"
        "explains how to choose nodes, how to write times, and what the exit codes of `nodeward` mean."
    )
    yield from commands.of_cli()
    yield from commands.of_daemon(agent.make_parser())
    yield from commands.of_daemon(controller.make_parser())


def _controller_config() -> Iterator[str]:
    yield "# The controller's config"
    yield f"This page lists every key of the TOML file that `nodeward-controller` reads.\n{_ABOUT_KEYS}"
    yield from config_tables.sections(ControllerConfig)


def _agent_config() -> Iterator[str]:
    yield "# The agent's config"
    yield f"This page lists every key of the TOML file that `nodeward-agent` reads.\n{_ABOUT_KEYS}"
    yield from config_tables.sections(AgentConfig)


def _metrics() -> Iterator[str]:
    yield "# Metrics"
    yield (
        "The controller serves these Prometheus metrics at `/metrics`. [Monitoring](../monitoring.md) explains how to\n"
        "scrape them, and which alerts are shipped."
    )
    rows = [
        (f"`nodeward_{name}`", empty_family(name).type, code_list(labels), described(f"The metric {name}", meaning))
        for name, (meaning, *labels) in METRICS.items()
    ]
    yield table(("Metric", "Type", "Labels", "Meaning"), rows)


PAGES: dict[str, Callable[[], Iterator[str]]] = {
    "commands.md": _commands,
    "controller-config.md": _controller_config,
    "agent-config.md": _agent_config,
    "metrics.md": _metrics,
}


def render(name: str) -> str:
    return "\n\n".join(filter(None, [_NOTICE, *PAGES[name]()])) + "\n"
