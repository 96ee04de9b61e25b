"""Telling whether a `with` block is the last thing that a function does."""

import ast
from functools import cache
from pathlib import Path
from types import CodeType


@cache
def is_last_block(code: CodeType, line: int) -> bool:
    """Whether the function ends with a `with` that begins on this line, or then only returns a plain value.

    Without the source, or inside a loop, a `try` or another `with`, the answer is no.
    """
    try:
        module = ast.parse(Path(code.co_filename).read_bytes())
    except (OSError, SyntaxError, ValueError):
        return False
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == code.co_name:
            match node.body:
                case [*_, ast.With(items=[item])] | [
                    *_,
                    ast.With(items=[item]),
                    ast.Return(value=None | ast.Name() | ast.Constant()),
                ] if item.context_expr.lineno == line and _is_transaction(item.context_expr):
                    return True
    return False


def _is_transaction(call: ast.expr) -> bool:
    """Anything wrapped around it might run code as the block ends."""
    return isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "transaction"
