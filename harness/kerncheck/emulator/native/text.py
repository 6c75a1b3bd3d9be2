"""Writes the text of an LLVM function. llvmlite's own builder lacks most of what vector code needs."""


class FunctionText:
    """A function that takes and returns 64-bit integers; its parameters are `%a0`, `%a1` and so on."""

    def __init__(self, name: str, parameters: int, declarations: set[str]) -> None:
        self.name = name
        self.parameters = parameters
        self.declarations = declarations
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self._count = 0

    def fresh(self, prefix: str = "%v") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def let(self, instruction: str) -> str:
        name = self.fresh()
        self.lines.append(f"{name} = {instruction}")
        return name

    def stack(self, kind: str) -> str:
        name = self.fresh()
        self.prologue.append(f"{name} = alloca {kind}")
        return name

    def labels(self, count: int) -> list[str]:
        return [self.fresh("b") for _ in range(count)]

    def start(self, label: str) -> None:
        self.do(f"{label}:")

    def jump(self, label: str, then_start: str | None = None) -> None:
        """Ends the block. What follows goes to `then_start`, or to a block that nothing reaches."""
        self.do(f"br label %{label}")
        self.start(then_start or self.fresh("b"))

    def branch(self, condition: str, yes: str, no: str) -> None:
        """Ends the block and starts `yes`."""
        self.do(f"br i1 {condition}, label %{yes}, label %{no}")
        self.start(yes)

    def call(self, result: str, function: str, *arguments: tuple[str, str]) -> str:
        """Calls a function of another module, or an intrinsic. Each argument is a type and a value."""
        self.declarations.add(f"declare {result} @{function}({', '.join(kind for kind, _ in arguments)})")
        text = f"call {result} @{function}({', '.join(f'{kind} {value}' for kind, value in arguments)})"
        if result != "void":
            return self.let(text)
        self.do(text)
        return ""

    def render(self, linkage: str = "", attributes: str = "") -> str:
        parameters = ", ".join(f"i64 %a{index}" for index in range(self.parameters))
        body = "\n".join([*self.prologue, *self.lines])
        return f"define {linkage} i64 @{self.name}({parameters}) nounwind {attributes} {{\n{body}\n}}\n"
