"""Finds the first commit with a difference, by `git bisect` and one example."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from kerncheck.case.model import Case
from kerncheck.engine.tally import Key
from kerncheck.errors import CheckoutError, KerncheckError, SetupError
from kerncheck.examples.example import Example
from kerncheck.git import GitError
from kerncheck.kinds import Kind
from kerncheck.results.diff.model import Change, Diff, DiffEntry
from kerncheck.revisions.checkout import Checkout
from kerncheck.revisions.comparing import Comparison
from kerncheck.revisions.sides import Side
from kerncheck.workers.stopping import CancelledError

Answer = Literal["good", "bad", "skip"]


@dataclass(frozen=True)
class Probe:
    """One example that tells a bad commit from a good one, by a finding or else by an output's bits."""

    entry: DiffEntry
    case: Case
    example: Example
    key: Key | None = None
    earlier: tuple[Example, ...] = ()
    is_audit: bool = False
    digests: tuple[str, str] = ("", "")  # of the good commit's inputs, and of its output

    def ask(self, side: Side) -> tuple[Answer, str]:
        """With the reason for a skip."""
        case = side.with_own_code(self.case)
        with side.worker(case, only_values=self.key is None, backend="cpu" if self.is_audit else None) as worker:
            if self.is_audit:
                return "bad" if worker.audit([self.example], {}).findings else "good", ""
            *_, verdict = (worker.examine(each, is_listed=True) for each in (*self.earlier, self.example))
        if any(finding.key == self.key for finding in verdict.findings):
            return "bad", ""
        if verdict.input_digest and not self.key and self.entry.subject in verdict.output_digests:
            if verdict.input_digest != self.digests[0]:
                return "skip", "its inputs differ"
            return "good" if verdict.output_digests[self.entry.subject] == self.digests[1] else "bad", ""
        if self.key and self.key[0] in verdict.ran:
            return "good", ""
        return "skip", next((f"{each.kind}: {each.message}" for each in verdict.findings), "it does not run that check")


def probe_for(changes: Diff, comparison: Comparison, good: Side, bad: Side) -> Probe | None:
    """A new finding comes before changed bits. It is None if there is neither."""
    for entry in (*changes.sections.get(Change.NEW, ()), *changes.sections.get(Change.BITS, ())):
        identity = comparison.identity(entry)
        case = next(each.case for each in comparison.entries if each.identity == identity)
        assert isinstance(case, Case)
        if entry.finding and (seen := bad.searches[identity].tally.findings.get(entry.finding.key)):
            return Probe(entry, case, seen.example, entry.finding.key, seen.earlier, is_audit=seen.position is None)
        for example in comparison.changed_examples(entry):
            for other, verdict in good.searches[identity].tally.runs:
                if other == example and entry.subject in verdict.output_digests:
                    return Probe(
                        entry, case, example, digests=(verdict.input_digest, verdict.output_digests[entry.subject])
                    )
    return next(_probes_for_fixes(comparison), None)


def _probes_for_fixes(comparison: Comparison) -> Iterator[Probe]:
    """A fix changes bits too, and it may be one only because the reference was edited with it."""
    for each in comparison.entries:
        for example, old, now in comparison.other_answers(each.identity):
            assert isinstance(each.case, Case)
            wrong = {finding.output for finding in old.findings if finding.kind == Kind.ACCURACY}
            for output, digest in old.output_digests.items():
                if output in wrong and now.output_digests.get(output, digest) != digest:
                    entry = DiffEntry(Change.BITS, each.identity, output, "The bits changed where the older end fails.")
                    yield Probe(entry, each.case, example, digests=(old.input_digest, digest))


def search(
    checkout: Checkout,
    good: str,
    bad: str,
    ask: Callable[[str], tuple[Answer, str]],
    tell: Callable[[str, Answer, str], None],
) -> list[str]:
    """The first bad commit, or all that may be if some cannot be tried. `ask` checks a commit out and tries it."""
    answers: dict[str, Answer] = {}

    def answer(commit: str) -> Answer:
        try:
            answers[commit], why = ask(commit)
        except (CancelledError, CheckoutError):
            raise
        except KerncheckError as error:
            answers[commit], why = "skip", str(error)
        tell(commit, answers[commit], why)
        return answers[commit]

    def candidates() -> list[str]:
        goods = checkout.git("for-each-ref", "--format=^%(objectname)", "refs/bisect/good-*").split()
        return checkout.git("rev-list", "refs/bisect/bad", *goods).split()

    checkout.git("bisect", "start", "--no-checkout", bad, good)
    while any(answers.get(commit) != "skip" for commit in candidates()[1:]):
        commit = checkout.git("rev-parse", "BISECT_HEAD")
        if commit in answers:
            raise SetupError(f"git bisect asks about {commit[:10]} again")
        word = answer(commit)
        try:
            checkout.git("bisect", word, commit)
        except GitError:  # as it does when only skipped commits are left
            if any(answers.get(each) != "skip" for each in candidates()[1:]):
                raise
    # The two ends ran all the examples. The one example must tell them apart too, or it proves nothing.
    for end, word in ((bad, "bad"), (good, "good")):
        if word not in answers.values() and answer(end) != word:
            raise SetupError(f"the example does not show the difference alone: {end[:10]} is not {word} on it")
    return candidates()
