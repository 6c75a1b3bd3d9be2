"""Writes an operator's cases into its file. What a file has already stays as it is: only new calls are added."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import safetensors.torch
import yaml

from kerncheck.case.documents import read_text
from kerncheck.errors import UnsupportedError
from kerncheck.recording.drafts import Draft, digest_of
from kerncheck.recording.shaping import Listed

MARK = "x-recorded"  # a case's form, and then each call that has been written into it

_MOST_INLINE = 32  # elements
_HEADER = "# Recorded by kerncheck. Edit it freely: recording again only adds calls that `x-recorded` does not list.\n"
_IMPORTS = {
    "Path": "from pathlib import Path",
    "torch": "import torch",
    "triton": "import triton",
    "kerncheck": "import kerncheck",
}
_HELPERS = ("body_of", "copied", "definitions", "imported", "jit_function", "register", "results")


class OperatorFile:
    def __init__(self, folder: Path, operator: str) -> None:
        self._folder, self._operator = folder, operator
        self.path = folder / (re.sub(r"[^\w.]+", "_", operator).strip(".")[:100] + ".yaml")
        self._script = folder / f"call_{self.path.stem.replace('.', '_')}.py"
        self._old = self._text = read_text(self.path) if self.path.exists() else ""
        self._old_code = self._code = read_text(self._script) if self._text and self._script.exists() else ""
        self._files: dict[str, bytes] = {}

    def add(self, draft: Draft) -> None:
        """Raises UnsupportedError if the file has been edited into something that plain YAML cannot read."""
        self._files |= draft.found.files
        cases, new = self._cases(), {digest_of(each.keys): each for each in draft.examples}
        marked = [
            (case, str(case[MARK].value).split()) for case in cases if isinstance(case.get(MARK), yaml.ScalarNode)
        ]
        alike = [(case, words[1:]) for case, words in marked if words[:1] == [draft.form]]
        new = {key: each for key, each in new.items() if not any(key in written for _, written in alike)}
        if not new:
            return
        if case := next((case for case, _ in alike if _can_take(case, draft)), None):
            self._extend(case, new)
        else:
            self._append(draft, {str(case["name"].value) for case in cases if "name" in case})

    def save(self) -> bool:
        """Says whether the cases changed."""
        for name, content in self._files.items():
            (self._folder / name).parent.mkdir(exist_ok=True)
            (self._folder / name).write_bytes(content)
        for path, old, new in ((self._script, self._old_code, self._code), (self.path, self._old, self._text)):
            if new != old:
                (draft := path.with_name(f".{path.name}")).write_text(new, "utf-8")
                draft.replace(path)
        return self._text != self._old

    def _cases(self) -> list[dict[str, yaml.Node]]:
        try:
            documents = list(yaml.compose_all(self._text, yaml.SafeLoader))
        except yaml.YAMLError as error:
            line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
            raise UnsupportedError(f"{self.path.name}:{line} is not plain YAML, so nothing was added to it") from None
        return [_entries(each) for each in documents]

    def _extend(self, case: Mapping[str, yaml.Node], new: Mapping[str, Listed]) -> None:
        last, mark = case["examples"], case[MARK]
        indent = " " * last.start_mark.column
        while isinstance(last, yaml.CollectionNode) and not last.flow_style:  # a block ends where the next key begins
            last = last.value[-1][1] if isinstance(last, yaml.MappingNode) else last.value[-1]
        text = self._text if self._text.endswith("\n") else self._text + "\n"
        end = text.index("\n", last.end_mark.index) + 1
        edits = [
            (end, end, "".join(f"{indent}- {self._spelled(each)}\n" for each in new.values())),
            (mark.start_mark.index, mark.end_mark.index, " ".join([mark.value, *new])),
        ]
        for start, stop, piece in sorted(edits, reverse=True):
            text = text[:start] + piece + text[stop:]
        self._text = text

    def _append(self, draft: Draft, names: set[str]) -> None:
        number = 1
        while self._name(number) in names or f"def target{_suffix(number)}(" in self._code:
            number += 1
        keys = {"name": self._name(number)} | draft.keys
        after = list(keys).index("layout") + 1
        code = {key: {"python": f"{self._script.name}:{key}{_suffix(number)}"} for key in draft.functions}
        lines = []
        for key, value in [*list(keys.items())[:after], *code.items(), *list(keys.items())[after:]]:
            if key in ("params", "inputs"):
                assert isinstance(value, dict)
                lines += [f"{key}:", *(f"  {name}: {_flow(each)}" for name, each in value.items())]
            else:
                lines.append(f"{key}: {_flow(value)}" if key != "description" else _block({key: value}))
        lines += ["examples:", *(f"  - {self._spelled(each)}" for each in draft.examples)]
        lines.append(f"{MARK}: {' '.join([draft.form, *(digest_of(each.keys) for each in draft.examples)])}")
        self._text = (f"{self._text.rstrip()}\n---\n" if self._text.strip() else _HEADER) + "\n".join([*lines, ""])
        if draft.functions:
            self._add_code(draft, _suffix(number))

    def _name(self, number: int) -> str:
        return self.path.stem + _suffix(number).replace("_", "-")

    def _add_code(self, draft: Draft, suffix: str) -> None:
        functions = [
            "\n    ".join([f"def {key}{suffix}({parameters}):", *body])
            for key, (parameters, *body) in draft.functions.items()
        ]
        words = set(re.findall(r"(?<![\w.])\w+(?=[.(])", "\n".join([*draft.found.setup, *functions])))
        imports = [line for name, line in _IMPORTS.items() if name in words]
        if helpers := [name for name in _HELPERS if name in words]:
            imports.append(f"from kerncheck.recording.loading import {', '.join(helpers)}")
        have = self._code.splitlines()
        heads = ["\n".join(line for line in lines if line not in have) for lines in (imports, draft.found.setup)]
        start = self._code.rstrip() or f'"""Calls {self._operator} for {self.path.name}."""'
        self._code = "\n\n\n".join(["\n\n".join(filter(None, [start, *heads])), *functions]) + "\n"

    def _spelled(self, example: Listed) -> str:
        inline = {name: each.tolist() for name, each in example.data.items() if 0 < each.numel() <= _MOST_INLINE}
        stored = {name: each for name, each in example.data.items() if name not in inline}
        content = safetensors.torch.save(stored)
        file = f"data/{hashlib.sha256(content).hexdigest()[:12]}.safetensors"
        self._files |= {file: content} if stored else {}
        return _flow(example.keys | inline | {name: {"file": file} for name in stored})


def _can_take(case: Mapping[str, yaml.Node], draft: Draft) -> bool:
    """Whether its examples are still a block, and it still has the names that new ones use."""
    examples = case.get("examples")
    if not isinstance(examples, yaml.SequenceNode) or examples.flow_style:
        return False
    sections = ((draft.keys.get(key, {}), _entries(case.get(key))) for key in ("params", "inputs"))
    return all(isinstance(ours, dict) and ours.keys() <= theirs.keys() for ours, theirs in sections)


def _entries(node: yaml.Node | None) -> dict[str, yaml.Node]:
    pairs: Sequence[tuple[yaml.Node, yaml.Node]] = node.value if isinstance(node, yaml.MappingNode) else ()
    return {str(key.value): value for key, value in pairs}


def _suffix(number: int) -> str:
    return f"_{number}" if number > 1 else ""


def _flow(value: object) -> str:
    """On one line."""
    text = yaml.dump([value], Dumper=_Dumper, default_flow_style=True, sort_keys=False, width=2**30)
    return text.strip()[1:-1]


def _block(value: object) -> str:
    return yaml.safe_dump(value, width=110).rstrip()


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True
