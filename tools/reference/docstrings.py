"""The docstring under each field of a config model.

Python drops these when it compiles, so they cost the programs nothing. Only here is the source read for them.
"""

import ast
import functools
import inspect
import itertools


def declarer(model: type, field: str) -> type:
    return next(base for base in model.__mro__ if field in inspect.get_annotations(base))


def docstring(model: type, field: str) -> str | None:
    return _docstrings(declarer(model, field)).get(field)


@functools.cache
def _docstrings(model: type) -> dict[str, str]:
    (definition,) = ast.parse(inspect.getsource(model)).body
    found = {}
    for statements in itertools.pairwise(ast.iter_child_nodes(definition)):
        match statements:
            case ast.AnnAssign(target=ast.Name(field)), ast.Expr(ast.Constant(str(text))):
                found[field] = text
    return found
