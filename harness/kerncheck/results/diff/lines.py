"""Names the source lines whose floating-point instructions changed between two runs of a case."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from kerncheck.results.model import CaseResult, StoredArithmetic, StoredSteps
from kerncheck.results.summary import counted

_MOST_LINES = 8
_NUMBERS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")

Lines = Sequence[tuple[StoredSteps, Counter[str]]]


@dataclass(frozen=True)
class ChangedLine:
    """`line` is head's, unless head has no such code."""

    path: str
    line: int
    text: str
    change: str
    is_in_head: bool = True
    is_edited: bool = False

    def __str__(self) -> str:
        place = self.path.rpartition("/")[2] + (f":{self.line}" if self.line else "")
        return f"{place}{'' if self.is_in_head else ' in base'}: {self.change}"


def causes(base: CaseResult, head: CaseResult, backend: str) -> tuple[list[ChangedLine], str]:
    """The lines, and a sentence about what else there is to say. Both are empty without the two sides' PTX."""
    old, new = base.arithmetic, head.arithmetic
    if old is None or new is None:
        return [], ""
    places = {kernel.name: place for place, kernel in enumerate(old.kernels)}
    pairs = [(places[kernel.name], place) for place, kernel in enumerate(new.kernels) if kernel.name in places]
    if not pairs:
        return [], "Head launches other kernels than base."
    changed: dict[tuple[str, int, bool], ChangedLine] = {}
    for before, now in pairs:  # a line is described by its first kernel, since each unrolls it in its own way
        for line in _changed(_lines_of(old, before), _lines_of(new, now)):
            changed.setdefault((line.path, line.line, line.is_in_head), line)
    if lines := [changed[key] for key in sorted(changed, key=lambda key: (not changed[key].is_edited, key))]:
        rest = len(lines[_MOST_LINES:])
        return lines[:_MOST_LINES], f"And {counted(rest, 'more line')}." if rest else ""
    kernels = [(old.kernels[before], new.kernels[now]) for before, now in pairs]
    if len(pairs) < max(len(old.kernels), len(new.kernels)):
        return [], "No floating-point instruction changed in the kernels that both launch, but others are launched."
    if any(before.ptx != now.ptx for before, now in kernels):
        return [], "Each line has the floating-point instructions that it had. Their order or operands changed."
    known = [before.machine_code != now.machine_code for before, now in kernels if before.machine_code]
    if backend == "cuda" and any(known):
        return [], "The PTX is the same and the machine code is not: ptxas alone made the change."
    assembler = "ptxas, " if backend == "cuda" and not known else ""
    return [], f"The kernels' PTX is the same. Look at {assembler}their launches, and at the code around them."


def _lines_of(arithmetic: StoredArithmetic, kernel: int) -> dict[str, Lines]:
    """By file."""
    files = defaultdict(list)
    for line in arithmetic.lines:
        for steps, kernels in line.steps.items():
            if kernel in kernels:
                counts = (word.partition("*") for word in steps.split())
                files[line.path].append((line, Counter({name: _count(count) for name, _, count in counts})))
    return dict(files)


def _count(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 10 else 1


def _changed(old: dict[str, Lines], new: dict[str, Lines]) -> Iterator[ChangedLine]:
    """Lines are paired by their text, so that one which only moved is not named."""
    if len(old) == len(new) == 1:  # it may have been renamed
        old = dict(zip(new, old.values(), strict=True))
    for path in dict.fromkeys([*new, *old]):
        before, now = old.get(path, ()), new.get(path, ())
        old_texts, new_texts = (["".join(line.text.split()) for line, _ in side] for side in (before, now))
        for tag, i, i_end, j, j_end in SequenceMatcher(None, old_texts, new_texts, autojunk=False).get_opcodes():
            olds, news = before[i:i_end], now[j:j_end]
            groups = [(olds, news)] if len(olds) != len(news) else [([a], [b]) for a, b in zip(olds, news, strict=True)]
            for some, others in groups:
                had, has = (sum((steps for _, steps in side), Counter[str]()) for side in (some, others))
                if had == has and tag == "equal":
                    continue
                line = (others or some)[0][0]
                change = _describe(had - has, has - had)
                span = f" (to line {others[-1][0].line})" if len(others) > 1 else ""
                yield ChangedLine(line.path, line.line, line.text, change + span, bool(others), tag != "equal")


def _describe(removed: Counter[str], added: Counter[str]) -> str:
    """Such as "one `fma` became `mul` and `add`". Modifiers are shown only where they are the difference."""
    roots = [[name.partition(".")[0] for name in side] for side in (removed, added)]
    is_plain = len({*roots[0], *roots[1]}) == len(removed) + len(added)

    def listed(counts: Counter[str], one: str = "") -> str:
        words = [
            f"{one if count == 1 else f'{_NUMBERS[count] if count < 10 else count} '}"
            f"`{name.partition('.')[0] if is_plain else name}`"
            for name, count in counts.items()
        ]
        return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))

    if removed and added:
        return f"{listed(removed, 'one ')} became {listed(added)}"
    if removed or added:
        return f"{'lost' if removed else 'gained'} {listed(removed or added, 'one ')}"
    return "was edited, and has the same instructions in another order or on other operands"
