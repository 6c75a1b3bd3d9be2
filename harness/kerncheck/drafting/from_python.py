"""Drafts a case from a Python function's source, without importing it."""

import ast
import re
import warnings
from pathlib import Path

from kerncheck.case.options import relative_path
from kerncheck.drafting.draft import Draft
from kerncheck.drafting.function_case import function_case
from kerncheck.errors import Location, SetupError, display_path, suggestion


def draft_function(file: Path, wanted: str | None, folder: Path) -> Draft:
    """`folder` is where the draft will be saved."""
    module, shown = _parsed(file), display_path(file)
    functions = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef)}
    classes = [node for node in module.body if isinstance(node, ast.ClassDef)]
    for owner in classes:
        static = (node for node in owner.body if isinstance(node, ast.FunctionDef) and _has(node, "staticmethod"))
        functions |= {f"{owner.name}.{node.name}": node for node in static if "ctx" not in ast.unparse(node.args)}
    plain = [name for name, node in functions.items() if not _has(node, r"\bjit\b(?!\.)") and not name.startswith("_")]
    listing = f" It has {', '.join(plain)}." if plain else ""
    if wanted is None and len(plain) != 1:
        raise SetupError(f"name one function of {shown} with --kernel.{listing or ' It has no public one.'}")
    name = plain[0] if wanted is None else wanted.strip()
    if name not in functions:
        if name.partition(".")[0] in {owner.name for owner in classes}:
            raise SetupError(f"{name} needs an object or a context. Write a function that calls it, and name that")
        raise SetupError(f"{shown} defines no function {name!r}.{suggestion(name, functions) or listing}")
    if _has(functions[name], r"\bjit\b(?!\.)"):
        cause = f"{name} is a kernel, which needs a grid. Name the function that launches it.{listing}"
        raise SetupError(cause, Location(file, functions[name].lineno))
    return function_case(functions[name], f"{relative_path(file.resolve(), folder)}:{name}")


def _parsed(file: Path) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(file.read_bytes())
    except OSError as error:
        raise SetupError(f"cannot read {display_path(file)}: {error.strerror}") from None
    except SyntaxError as error:
        hint = ". Save it as UTF-8" if "null bytes" in error.msg else ""
        raise SetupError(f"Python cannot read this: {error.msg}{hint}", Location(file, error.lineno or 1)) from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise SetupError(f"Python cannot read {display_path(file)}: {error}") from None


def _has(function: ast.FunctionDef, decorator: str) -> bool:
    return any(re.search(decorator, ast.unparse(each)) for each in function.decorator_list)
