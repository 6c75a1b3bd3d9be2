"""What the script of a recorded case imports. Paths start at that script, whose `__file__` comes first."""

import ast
import importlib.util
import symtable
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
import torch._decomp
from torch._library.custom_ops import OPDEFS

from kerncheck.api import pickling
from kerncheck.api.adapting import found_in
from kerncheck.execution.sources import import_source

_REGISTERS = ("register", "define", "impl", "load_library")  # how the names of such calls begin
_scripts: dict[Path, tuple[ModuleType, set[int]]] = {}  # with the statements that have run


def imported(script: str, path: str) -> Any:
    """The module in a Python file, or in a built extension."""
    file = (Path(script).parent / path).resolve()
    if file.suffix == ".py":
        return import_source(file, Path.cwd())
    spec = importlib.util.spec_from_file_location(file.name.partition(".")[0], file)
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def definitions(script: str, path: str, *names: str) -> Any:
    """A program as a module. Only the statements run that these names need, and those that register ops."""
    file = (Path(script).parent / path).resolve()
    if file not in _scripts:
        module = sys.modules[f"definitions_in_{file.stem}"] = ModuleType(f"definitions_in_{file.stem}")
        module.__file__ = str(file)
        _scripts[file] = module, set()
        sys.path += [] if str(file.parent) in sys.path else [str(file.parent)]
    module, done = _scripts[file]
    statements = ast.parse(file.read_bytes(), file).body
    for index in sorted(_needed(statements, set(names)) - done):
        done.add(index)
        exec(compile(ast.Module([statements[index]], []), file, "exec"), vars(module))
    return module


def _needed(statements: list[ast.stmt], names: set[str]) -> set[int]:
    """With no names, that includes every import, since one of them may register an op."""
    imports = (ast.Import, ast.ImportFrom)
    chosen = {
        index
        for index, each in enumerate(statements)
        if _registers(each)
        or _sets_the_path(each)
        or (isinstance(each, imports) and (not names or "*" in bound_by(each)))
    }
    count = -1
    while count != len(chosen):
        count = len(chosen)
        names = names.union(*(_free(statements[index]) for index in chosen))
        chosen |= {index for index, each in enumerate(statements) if not names.isdisjoint(bound_by(each))}
    return chosen


def _registers(statement: ast.stmt) -> bool:
    calls = [statement.value] if isinstance(statement, ast.Expr) else getattr(statement, "decorator_list", [])
    names = [ast.unparse(getattr(each, "func", each)).rpartition(".")[2] for each in calls]
    is_hook = any(name.endswith(("hook", "buffer", "parameter", "module")) for name in names)
    return not is_hook and any(name.startswith(_REGISTERS) or name in ("custom_op", "triton_op") for name in names)


def _sets_the_path(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr | ast.AugAssign) and ast.unparse(statement).startswith("sys.path")


def bound_by(statement: ast.AST) -> Iterator[str]:
    """The globals that it defines. A loop, a `with` or the `__main__` block is the program itself, and has none."""
    match statement:
        case ast.FunctionDef() | ast.ClassDef():
            yield statement.name
        case ast.Import() | ast.ImportFrom():
            yield from (each.asname or each.name.partition(".")[0] for each in statement.names)
        case ast.Assign() | ast.AnnAssign():
            stored = (each for each in ast.walk(statement) if isinstance(each, ast.Name))
            yield from (each.id for each in stored if isinstance(each.ctx, ast.Store))
        case ast.If(test=test) if "__name__" in ast.unparse(test):
            pass
        case ast.If() | ast.Try() | ast.ExceptHandler():
            yield from (name for each in ast.iter_child_nodes(statement) for name in bound_by(each))


def _free(statement: ast.stmt) -> set[str]:
    """The globals that it reads, in its functions too."""
    pending = [symtable.symtable(ast.unparse(statement), "", "exec")]
    names: set[str] = set()
    while pending:
        table = pending.pop()
        names |= {each.get_name() for each in table.get_symbols() if each.is_global() and each.is_referenced()}
        pending += table.get_children()
    return names


def copied(script: str, path: str) -> Any:
    """What no file defines at its top, as it was when it was recorded."""
    return pickling.load(Path(script).parent / path)


def register(name: str, schema: str, function: Callable[..., object], backward: Any, setup: Any) -> None:
    """Defines a custom op that was copied."""
    written = [each.name for each in torch._C.parse_schema(f"op{schema}").arguments if each.is_write]
    op = torch.library.custom_op(name, function, mutates_args=written, schema=schema)
    if backward is not None:
        op.register_autograd(backward, setup_context=setup)


def body_of(op: torch._ops.OpOverload) -> Any:
    """The Python function of a custom op, or else the decomposition that is registered for it, or None."""
    custom = OPDEFS.get(op._schema.name)
    return torch._decomp.decomposition_table.get(op, custom and custom._init_fn)


def jit_function(kernel: Any) -> Any:
    """A Triton kernel without its autotuner and heuristics, whose choices the recorded launch spells out."""
    return kernel if isinstance(kernel, sys.modules["triton"].JITFunction) else jit_function(kernel.fn)


def results(returned: object, *written: torch.Tensor) -> object:
    """The tensors that a call returned, and then those that it wrote."""
    own = [each for each in found_in(returned).values() if isinstance(each, torch.Tensor)]
    tensors = (*(each for each in own if not any(each is its for its in written)), *written)
    return tensors[0] if len(tensors) == 1 else tensors
