"""Reading a cluster document, in YAML or JSON, with errors that name the line and the field."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from nodeward_common.api.orders import ClusterDocument
from nodeward_common.config import ConfigError, explain_invalid, read_text

_STANDARD_INPUT = Path("/dev/stdin")
_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    """Without YAML 1.1's surprises: 010 is ten, 1:30 and `no` are text, and a repeated key is an error."""

    yaml_implicit_resolvers = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


_PLAIN = {"int": r"[-+]?\d{1,18}", "bool": "[Tt]rue|TRUE|[Ff]alse|FALSE", "null": "~|null|", "merge": "<<"}
_Loader.yaml_implicit_resolvers[None] = [(_TAG + tag, re.compile(f"(?:{form})$")) for tag, form in _PLAIN.items()]
_Loader.add_constructor(_TAG + "int", lambda _loader, node: int(node.value))


def read_document(path: Path) -> ClusterDocument:
    text = read_text(_STANDARD_INPUT if str(path) == "-" else path)
    if text.lstrip().startswith("{"):
        text = text.replace("\t", " ")  # all that keeps JSON from being YAML
    try:
        tree, content = _parse(text)
        return ClusterDocument.model_validate(content)
    except yaml.MarkedYAMLError as error:
        where = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ConfigError(f"{path}: {where}{error.problem}") from None
    except ValidationError as error:
        mistakes = zip(error.errors(), explain_invalid(error, ClusterDocument), strict=True)
        lines = (f"{path}: line {_line_of(tree, detail['loc'])}: {cause}" for detail, cause in mistakes)
        raise ConfigError("\n".join(lines)) from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: not valid YAML or JSON: {error}") from None


def _parse(text: str) -> tuple[yaml.Node, object]:
    trees = [tree for tree in yaml.compose_all(text, _Loader) if tree.tag != _TAG + "null"]
    if not trees:
        raise yaml.MarkedYAMLError(problem="it is empty, and should have a name, a provider and pools")
    if len(trees) > 1:
        raise yaml.MarkedYAMLError(problem="a file can declare only one cluster", problem_mark=trees[1].start_mark)
    return trees[0], _Loader("").construct_document(trees[0])


def _line_of(tree: yaml.Node, location: Sequence[int | str]) -> int:
    """The line of that field, or of the nearest thing around it that the document has."""
    line = tree.start_mark.line
    for part in location:
        if isinstance(tree, yaml.SequenceNode) and isinstance(part, int):
            named = tree = tree.value[part]
        elif isinstance(tree, yaml.MappingNode) and (found := [pair for pair in tree.value if pair[0].value == part]):
            named, tree = found[-1]
        else:
            break
        line = named.start_mark.line
    return line + 1
