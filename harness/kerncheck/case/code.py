"""The Python that a case names: torch expressions and functions. None of it runs while the case loads."""

import ast
import contextlib
import re
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from kerncheck.case.expressions import Expr, parse
from kerncheck.case.nodes import Node
from kerncheck.case.syntax import NAME, TEXT, Syntax
from kerncheck.errors import Location, display_path

MODULES = ("torch", "F", "math")

_DOTTED = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*")


class Framework(StrEnum):
    """One other than torch, whose arrays a target takes and returns. Its value is its module."""

    PADDLE = "paddle"
    JAX = "jax"
    NUMPY = "numpy"

    @property
    def modules(self) -> tuple[str, ...]:
        """What an expression sees."""
        return (*{"paddle": ("paddle", "F"), "jax": ("jax", "jnp"), "numpy": ("np",)}[self], "math")


@dataclass(frozen=True)
class Code:
    """A torch expression. `names` are the case's own names that it reads: no module and no builtin."""

    text: str
    where: Location
    names: frozenset[str]
    framework: Framework | None = None

    def free_names(self) -> frozenset[str]:
        """Every name that it reads and does not bind itself, in a lambda or a comprehension."""
        nodes = list(ast.walk(parse(self.text)))
        bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
        bound |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        return frozenset(node.id for node in nodes if isinstance(node, ast.Name)) - bound


@dataclass(frozen=True)
class Function:
    """A Python function, in a file or in an importable module. `name` may be dotted."""

    module: Path | str
    name: str
    where: Location
    framework: Framework | None = None


@dataclass(frozen=True)
class Operator(Function):
    """An entry of torch's OpInfo database, which also supplies the inputs."""


def _read_code(node: Node) -> Code:
    text = node.text()
    if "\n" in text:
        text = f"({text}\n)"
    try:
        tree = parse(text)
        compile(ast.Expression(tree), "<case>", "eval")
    except (ValueError, SyntaxError) as error:
        raise node.error(str(error.args[0])) from None
    for part in ast.walk(tree):
        if isinstance(part, ast.BinOp) and isinstance(part.op, ast.Pow | ast.LShift) and _is_whole_arithmetic(part):
            Expr(ast.unparse(part), node.where).evaluate({})  # Python would work on `2**2**99` until memory ran out
    names = {name.id for name in ast.walk(tree) if isinstance(name, ast.Name)}
    return Code(text, node.where, frozenset(filter(node.context.declares, names)))


def _is_whole_arithmetic(tree: ast.expr) -> bool:
    if isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.Pow | ast.LShift | ast.Mult | ast.Add):
        return _is_whole_arithmetic(tree.left) and _is_whole_arithmetic(tree.right)
    return isinstance(tree, ast.Constant) and type(tree.value) is int


def _read_function(node: Node) -> Function:
    """`ops.py:rms_norm`, `package.module:rms_norm` or `package.module.rms_norm`."""
    text = node.text()
    module, _, name = text.rpartition(":" if ":" in text or text.endswith(".py") else ".")
    module, name = module.rstrip(": "), name.strip()
    is_file = module.endswith(".py") or "/" in module
    if not _DOTTED.fullmatch(name) or not (is_file or _DOTTED.fullmatch(module)):
        raise node.expected('"file.py:function" or "module:function"')
    if is_file:
        return Function(_python_file(node.holding(module)), name, node.where)
    # A module beside the case is named by its path, so that a reproducer stored elsewhere finds it too.
    if f"{module}.py" in {path.name for path in node.where.file.parent.glob("*.py")}:
        return Function(_python_file(node.holding(f"{module}.py")), name, node.where)
    return Function(module, name, node.where)


def _python_file(node: Node) -> Path:
    """Python says only "null bytes" of a file in UTF-16, and not in which file."""
    file = node.file()
    with contextlib.suppress(OSError), file.open("rb") as stream:  # importing it names any other trouble
        if b"\0" in stream.read(4):
            raise node.error(f"{display_path(file)} is in UTF-16 or UTF-32, which Python cannot read. Save it as UTF-8")
    return file


CODE = Syntax(_read_code, TEXT.schema)
OPERATOR = Syntax(lambda node: Operator("torch", node.text(), node.where), NAME.schema)
FUNCTION = Syntax(_read_function, NAME.schema)
