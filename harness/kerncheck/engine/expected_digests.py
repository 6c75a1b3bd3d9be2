"""Holds listed examples to their `digests`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kerncheck.case.given import Digests
from kerncheck.case.model import GivenExample
from kerncheck.checks.verdict import Finding, Verdict
from kerncheck.engine.tally import Key, Tally
from kerncheck.examples.example import Example
from kerncheck.kinds import Kind
from kerncheck.results.comparability import UNSTEADY


@dataclass
class ExpectedDigests:
    """What came of holding a case's outputs to bits from elsewhere: its own `digests`, or a baseline's."""

    compared: int = 0  # outputs
    obstacle: str = ""  # why the first bits that could not be compared were not
    broken: dict[Key, Digests] = field(default_factory=dict)  # for each finding, what its reproducer must expect
    moved: set[Key] = field(default_factory=set)  # the findings that are there only because of the baseline

    def report(
        self, tally: Tally, position: int, name: str, message: str, expected: Digests, *, by_baseline: bool = False
    ) -> None:
        """Adds the finding that output `name` of `tally.runs[position]` is not as expected.

        A `known` entry is about the case's own promises, so it does not accept a change from the baseline.
        """
        finding = Finding(Kind.BITWISE, message, name)
        is_first = finding.key not in tally.findings
        example, verdict = tally.runs[position]
        if tally.note(finding, example, position + 1, verdict.arch, excusable=not by_baseline) and is_first:
            update = {"outputs": {name: expected.outputs[name]}, "arch": verdict.arch or expected.arch}
            self.broken[finding.key] = expected.model_copy(update=update)
            self.moved |= {finding.key} if by_baseline else set()

    def hold(
        self, tally: Tally, listed: Sequence[tuple[GivenExample, Example]], here: Mapping[str, str], allowed: bool
    ) -> list[str]:
        """`here` is this run's environment, with its `backend`. `allowed` accepts changed bits. Returns notes."""
        notes = []
        positions = {id(example): position for position, (example, _) in enumerate(tally.runs)}
        for entry, example in listed:
            if (expected := entry.digests) is None or (position := positions.get(id(example))) is None:
                continue
            verdict, whose = tally.runs[position][1], f"the example on line {entry.where.line}"
            for name, digest in expected.outputs.items():
                if obstacle := _obstacle(tally, verdict, expected, name, here):
                    self.obstacle = self.obstacle or obstacle
                    notes.append(f"The `digests` of {whose} were not compared: {obstacle}.")
                    continue
                self.compared += 1
                message = f"{name} has other bits than {whose} expects: {verdict.output_digests[name]}, not {digest}"
                if verdict.output_digests[name] != digest and allowed:
                    notes.append(f"{message}. --allow-bits accepts that.")
                elif verdict.output_digests[name] != digest:
                    self.report(tally, position, name, message, expected)
        return notes


def unlike_platform(theirs: Mapping[str, str], here: Mapping[str, str]) -> str:
    """Where bits are from and where this run is, if the two differ."""
    ours = {key: here[key] for key in theirs}
    return "" if ours == theirs else f"from {', '.join(theirs.values())}, and this run is on {', '.join(ours.values())}"


def _obstacle(tally: Tally, verdict: Verdict, expected: Digests, name: str, here: Mapping[str, str]) -> str:
    platform = expected.model_dump(include={"backend", "arch", "device"}, exclude_none=True)
    if difference := unlike_platform(platform, {**here, "arch": verdict.arch or here["arch"]}):
        return f"the digests are {difference}"
    if name not in verdict.output_digests:
        return f"the target gave no {name}"
    if verdict.input_digest != expected.inputs:
        return f"the inputs have the digest {verdict.input_digest}, not {expected.inputs}"
    if not tally.case.is_deterministic(name):
        return f"{name} is declared `deterministic: false`"
    kinds = [finding.kind for finding in verdict.findings if finding.kind in UNSTEADY]
    return f"a finding ({kinds[0]}) leaves the bits to chance" if kinds else ""
