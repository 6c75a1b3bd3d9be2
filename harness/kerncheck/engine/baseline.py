"""`run --baseline`: replays an earlier run's examples, and holds the outputs to its bits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from kerncheck.case.given import Digests
from kerncheck.case.model import Case, GivenExample
from kerncheck.engine.expected_digests import ExpectedDigests, unlike_platform
from kerncheck.engine.replay import all_restored, key_of, restored, scalars, stored_example
from kerncheck.engine.tally import Tally
from kerncheck.errors import SetupError, display_path
from kerncheck.examples.example import Example
from kerncheck.examples.sizes import elements
from kerncheck.results.comparability import platform_keys
from kerncheck.results.diff.losses import acceptance, is_steady, lost_bits, spread_findings
from kerncheck.results.diff.pairing import ExamplePair, pair_examples
from kerncheck.results.model import CaseResult, Results, StoredExample, StoredFinding, finding_id
from kerncheck.results.summary import counted
from kerncheck.workers.settings import Settings


@dataclass(frozen=True)
class CaseBaseline:
    """`earlier` is None for a case that the baseline lacks."""

    earlier: CaseResult | None
    allows_change: bool
    platform: Mapping[str, str]  # where its bits are from, as `digests` says it

    def examples(
        self, case: Case, planned: Sequence[Example], huge: Sequence[Example], settings: Settings
    ) -> tuple[list[Example], list[str]]:
        """What to run in place of the plan, and notes: the plan, and each of the baseline's examples that it lacks.

        For an unchanged case, that is what the baseline ran. The `huge` examples run afterwards in any case.
        """
        earlier = self.earlier
        if earlier is None:
            return list(planned), []
        later = set(map(key_of, huge))
        runs = [run for run in earlier.runs if key_of(run) not in later]
        entries = [entry for entry in case.examples if not entry.requires_cuda or settings.backend == "cuda"]
        if settings.examples is None and earlier.status == "passed" and len(runs) > len(entries):
            start = planned[: len(runs)]
            planned = start if list(map(key_of, start)) == list(map(key_of, runs)) else planned
        keys, theirs = set(map(key_of, planned)), set(map(key_of, runs))
        runs = [run for run in runs if key_of(run) not in keys]
        listed = []
        for entry, example in zip(entries, planned, strict=False):  # what an entry leaves open was drawn otherwise
            run = next((run for run in runs if _is_from(entry, run)), None)
            if run is not None and key_of(example) not in theirs:
                runs.remove(run)
                listed.append(restored(case, run, settings, entry.data))
        others, notes = all_restored(case, runs if case.draw else (), settings, "the baseline")
        return [*planned, *(each for each in (*listed, *others) if each and key_of(each) not in keys)], notes

    def compare(self, tally: Tally, digests: ExpectedDigests, here: Mapping[str, str]) -> list[str]:
        """Adds a finding for each output that changed. `here` is as for `ExpectedDigests.hold`. Returns notes."""
        earlier = self.earlier
        if earlier is None:
            return ["The baseline does not have this case, so no bits were compared with it."]
        if difference := unlike_platform(self.platform, here):  # a cluster's node with a processor of another family
            digests.obstacle = digests.obstacle or f"the baseline is {difference}"
            return [f"No bits were compared: the baseline is {difference}."]
        pairs = pair_examples(earlier.runs, [stored_example(*run) for run in tally.runs])
        pairs = [pair for pair in pairs if pair.base.outputs and pair.head.outputs]
        compared, changed = 0, dict[str, list[ExamplePair]]()
        for pair in pairs:
            if pair.base.inputs != pair.head.inputs or not (is_steady(pair.base) and is_steady(pair.head)):
                continue
            explained = {output for kind, output in pair.head.found if (kind, output) in tally.findings}
            for name in [name for name in pair.head.outputs if name in pair.base.outputs]:
                if tally.case.is_deterministic(name) and name not in earlier.nondeterministic:
                    compared += 1
                    if pair.base.outputs[name] != pair.head.outputs[name] and name not in explained:
                        changed.setdefault(name, []).append(pair)
        digests.compared += compared
        notes = []
        if not compared:
            notes.append("No bits could be compared with the baseline: no example has its inputs and steady results.")
        elif unlike := sum(pair.base.inputs != pair.head.inputs for pair in pairs):
            notes.append(
                f"In {counted(unlike, 'example')} the inputs are not the baseline's, so no bits were compared."
            )
        for name, moved in changed.items():
            message = f"{name} has other bits than in the baseline, in {counted(len(moved), 'example')}"
            if self.allows_change:
                notes.append(f"{message}. --allow-bits accepts that.")
                continue
            message += f"\n{acceptance(earlier)}"
            for pair in sorted(moved, key=lambda each: elements(tally.case, tally.runs[each.number - 1][0].params)):
                expected = Digests(**self.platform, inputs=pair.base.inputs, outputs=pair.base.outputs)
                digests.report(tally, pair.number - 1, name, message, expected, by_baseline=True)
        return notes

    def with_losses(self, result: CaseResult, identity: str) -> CaseResult:
        """Adds a finding for each known one that has spread, and for bits that can no longer be compared."""
        earlier = self.earlier
        if earlier is None or earlier.status not in ("passed", "failed") or result.status == "error":
            return result
        if result.status == "skipped":  # whatever it `requires` now, the baseline's machine could check it
            if self.allows_change or result.incomplete:
                return result
            reason = f"{result.reason}. The baseline has results for it, which were not compared"
            return result.model_copy(update={"incomplete": True, "reason": reason})
        pairs = pair_examples(earlier.runs, result.runs)
        losses = [
            *spread_findings(earlier, result, pairs, self.platform["backend"]),
            *lost_bits(earlier, result, pairs, replayed=True),
        ]
        if self.allows_change:
            notes = (f"{loss.detail} --allow-bits accepts that." for loss in losses)
            return result.model_copy(update={"notes": (*result.notes, *notes)})
        findings = {finding.key: finding for finding in result.findings}
        for loss in losses:
            first = loss.pairs[0] if loss.pairs else None
            finding = StoredFinding(
                id=finding_id(identity, loss.kind, loss.output),
                kind=loss.kind,
                output=loss.output,
                message=f"{loss.detail}\n{acceptance(result)}",
                params=first.head.params if first else {},
                first_example=first.number if first else 1,
                occurrences=len(loss.pairs) or 1,
                against_baseline=True,
            )
            findings.setdefault(finding.key, finding)
        return result.model_copy(update={"status": "failed", "findings": tuple(findings.values())} if losses else {})


def _is_from(entry: GivenExample, run: StoredExample) -> bool:
    """Whether the stored example has all that this entry of `examples` gives."""
    return (
        all(run.params.get(name, value) == value for name, value in scalars(entry.params).items())
        and entry.seed in (None, run.seed)
        and all(run.values.get(name, regime) == regime for name, regime in entry.values.items())
        and all(run.layout.get(name, layout) == layout for name, layout in entry.layout.items())
    )


@dataclass(frozen=True)
class Baseline:
    results: Results
    allow_bits: Sequence[str] = ()

    def require_like(self, backend: str, environment: Mapping[str, str]) -> None:
        if difference := unlike_platform(platform_keys(self.results), {**environment, "backend": backend}):
            raise SetupError(f"--baseline is {difference}. Their bits cannot be compared: keep a baseline for each")

    def of(self, case: Case) -> CaseBaseline:
        named = [each for each in self.results.cases if each.name == case.name]
        named = named if len(named) == 1 else [each for each in named if each.file == display_path(case.file)]
        allowed = any(case.name == glob or fnmatchcase(case.name, glob) for glob in self.allow_bits)
        return CaseBaseline(named[0] if named else None, allowed, platform_keys(self.results))
