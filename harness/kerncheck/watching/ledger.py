"""Gathers the processes' messages into a case for each kernel. Its size does not grow with the number of launches."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from kerncheck.checks.verdict import Verdict
from kerncheck.engine.configs import notes_on_configs
from kerncheck.engine.storing import Sources
from kerncheck.errors import display_path
from kerncheck.kinds import Kind
from kerncheck.launch import Turn
from kerncheck.results.model import CaseResult, CheckStatus, Key, Status, StoredFinding, check_fields, finding_id
from kerncheck.results.summary import counted
from kerncheck.watching.protocol import Ended, Found, LeftOut, Noted, Place, Subject, Tested, Tuned, UsesGpu

_MOST_NAMED = 3  # tests or lines
_MOST_TEXTS = 20  # reasons and notes of one case
_MOST_PLACES = 100_000

_NEEDS_A_CASE = "`watch` has no reference, and does not know what a call should give: that needs a case"
_OF_A_CASE = (Kind.ACCURACY, Kind.NONFINITE, Kind.NONDETERMINISTIC, Kind.CLOBBERED, Kind.SIGNATURE)
_DECLARED = (Kind.BITWISE, Kind.GRAPH)
_UNSEEN = "the kernels of torch and of extensions are not seen one by one on a GPU"
_NO_KERNEL = "checked nothing: it launched no kernel of Triton, of `kerncheck.Module` or of an extension"


@dataclass
class _Places:
    """The tests, or the script's lines, in which something happened."""

    count: int = 0
    names: dict[str, None] = field(default_factory=dict)
    are_tests: bool = False

    def add(self, place: Place) -> None:
        self.count += 1
        self.are_tests |= place.test is not None
        if place.name and len(self.names) < _MOST_PLACES:
            self.names[place.name] = None

    def __str__(self) -> str:
        names = list(self.names)
        if len(names) <= 1:
            return f"{'in' if self.are_tests else 'at'} {names[0]}" if names else ""
        many = f"in {len(names):,} tests" if self.are_tests else f"at {len(names):,} lines"
        return f"{many}{', such as' if names[_MOST_NAMED:] else ':'} {', '.join(names[:_MOST_NAMED])}"


@dataclass
class _Account:
    launches: int = 0
    seconds: float = 0.0
    files: set[Path] = field(default_factory=set)
    ran: Counter[Kind] = field(default_factory=Counter)
    limited: dict[Kind, str] = field(default_factory=dict)
    findings: dict[Key, tuple[Found, int, _Places]] = field(default_factory=dict)  # the first, and its launch's number
    others: dict[Key, dict[str, _Places]] = field(default_factory=dict)  # of the same key, by their first lines
    left_out: dict[tuple[bool, str], tuple[LeftOut, _Places]] = field(default_factory=dict)
    notes: dict[Noted, None] = field(default_factory=dict)
    turns: set[Turn] = field(default_factory=set)


class Ledger:
    """`on_finding` hears each finding when it is first seen, with its case's name."""

    def __init__(self, program: str, on_finding: Callable[[str, StoredFinding], None]) -> None:
        self._program, self._on_finding = program, on_finding
        self._accounts: dict[Subject | None, _Account] = {}
        self._uses_gpu = False
        self.tests = Counter[str]()  # by outcome

    def add_launch(self, subject: Subject, ended: Ended) -> None:
        account = self._account(subject)
        account.launches += bool(ended.ran)
        account.seconds += ended.seconds
        account.ran.update(ended.ran)
        account.limited = dict(ended.limited) | account.limited

    def add(self, message: Found | LeftOut | Noted | Tuned | UsesGpu | Tested) -> None:
        match message:
            case Tested():
                self.tests[message.outcome] += 1
            case UsesGpu():
                self._uses_gpu = True
                self._account(None)
            case Tuned():
                self._account(message.subject).turns.add(message.turn)
            case Noted() if len(notes := self._account(message.subject).notes) < _MOST_TEXTS:
                notes[message] = None
            case LeftOut():
                self._add_left_out(message)
            case Found():
                self._add_finding(message)

    def _add_left_out(self, message: LeftOut) -> None:
        known = self._account(message.subject).left_out
        key = message.is_error, message.topic or message.reason
        if key not in known and len(known) >= _MOST_TEXTS:
            key, message = (message.is_error, ""), replace(message, reason="There were other reasons too.")
        known.setdefault(key, (message, _Places()))[1].add(message.place)

    def _add_finding(self, found: Found) -> None:
        account, seen = self._account(found.subject), found.observation
        is_new = (key := _key(found)) not in account.findings
        entry = account.findings.setdefault(key, (found, account.launches + 1, _Places()))
        headline, others = _headline(found), account.others.setdefault(key, {})
        if (
            seen.kind == Kind.RACE
            and headline != _headline(entry[0])
            and (headline in others or len(others) < _MOST_NAMED)
        ):
            others.setdefault(headline, _Places()).add(found.place)
        else:
            entry[2].add(found.place)
        if is_new:
            name = found.subject.name if found.subject else self._program
            self._on_finding(name, _stored(name, account, *entry))

    def _account(self, subject: Subject | None) -> _Account:
        account = self._accounts.setdefault(subject, _Account())
        account.files |= subject.files if subject else set()
        return account

    def cases(self) -> list[CaseResult]:
        """The program itself is a case only if there is something to say that is about no one kernel."""
        kernels = sorted(filter(None, self._accounts), key=lambda each: (each.file, each.name))
        names = Counter(each.name for each in kernels)
        cases = [self._case(each, is_namesake=names[each.name] > 1) for each in kernels]
        if None in self._accounts or not cases:
            cases.append(self._case(None, is_alone=not cases))
        return cases

    def _case(self, subject: Subject | None, is_namesake: bool = False, is_alone: bool = False) -> CaseResult:
        account = self._account(subject)
        name, file = (subject.name, display_path(subject.file)) if subject else (self._program, self._program)
        identity = f"{file}::{name}" if is_namesake else name
        findings = tuple(_stored(identity, account, *each) for each in account.findings.values())
        errors = [_said(*each) for each in account.left_out.values() if each[0].is_error]
        skips = [_said(*each) for each in account.left_out.values() if not each[0].is_error]
        is_idle = not (account.launches if subject else self._uses_gpu or not is_alone)
        status: Status = "error" if errors else "failed" if findings else "skipped" if skips or is_idle else "passed"
        reasons = {"error": errors, "skipped": skips or ["none of its launches ran" if subject else _NO_KERNEL]}
        kinds = {each.kind for each in findings}
        return CaseResult(
            name=name,
            file=file,
            status=status,
            reason="\n".join(reasons.get(status, ())),
            incomplete=status == "skipped" and bool(skips or subject),
            examples=account.launches,
            seconds=round(account.seconds, 2),
            **check_fields({kind: self._status(kind, subject, account, kind in kinds) for kind in Kind}),
            findings=findings,
            notes=(
                *(f"Not checked: {each}" for each in skips if status != "skipped"),
                *(note.text for note in account.notes if note.unless not in kinds),
                *notes_on_configs([Verdict("passed", turns=tuple(account.turns))]),
            ),
        )

    def _status(self, kind: Kind, subject: Subject | None, account: _Account, is_found: bool) -> CheckStatus:
        if is_found:
            return CheckStatus(extent="full")
        if kind in (*_OF_A_CASE, *_DECLARED):
            return CheckStatus(extent="none", why=_NEEDS_A_CASE, is_expected=kind in _OF_A_CASE and bool(subject))
        if subject is None:
            if not self._uses_gpu:
                return CheckStatus(extent="none", why="it is no kernel", is_expected=False)
            is_guarded = kind in (Kind.OUT_OF_BOUNDS, Kind.MISALIGNED, Kind.CRASH)
            return CheckStatus(extent="partial" if is_guarded else "none", why=_UNSEEN)
        why = account.limited.get(kind, "some launches did not finish")
        if not account.ran[kind]:
            return CheckStatus(extent="none", why=why)
        if account.ran[kind] < account.launches or kind in account.limited or account.left_out:
            return CheckStatus(extent="partial", why=why)
        return CheckStatus(extent="full")


def _said(left_out: LeftOut, places: _Places) -> str:
    return f"{left_out.reason}\nThat was {places}." if places.names else left_out.reason


def _key(found: Found) -> Key:
    return found.observation.kind, found.output or found.observation.buffer


def _headline(found: Found) -> str:
    return found.observation.message.strip().partition("\n")[0]


def _stored(identity: str, account: _Account, found: Found, launch: int, places: _Places) -> StoredFinding:
    seen, place = found.observation, found.place
    lines = [seen.message.strip()]
    if place.lines or place.test:
        parts = (place.at, f" in {place.test}" if place.test else "")
        lines.append(f"{'Launched' if found.subject else 'Noticed'}{','.join(filter(None, parts))}.")
    if places.count > 1:
        lines.append(f"Seen {counted(places.count, 'time')}{f', {places}' if len(places.names) > 1 else ''}.")
    others = account.others.get(_key(found), {})
    lines += [f"Also{f', {where}' if where.names else ''}: {headline}" for headline, where in others.items()]
    message = "\n".join(lines)
    return StoredFinding(
        id=finding_id(identity, seen.kind, found.output),
        kind=seen.kind,
        output=found.output,
        buffer=seen.buffer,
        message=message,
        params={"test" if place.test else "line": place.name} if place.name else {},
        first_example=launch,
        occurrences=places.count + sum(each.count for each in others.values()),
        source=Sources(account.files | {file for file, _ in place.lines}).named_in(message),
    )
