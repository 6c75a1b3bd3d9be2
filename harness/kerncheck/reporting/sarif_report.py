"""`findings.sarif`, which puts findings on a pull request's own lines. Text from the results stays text in it."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import quote

import kerncheck
from kerncheck.results.model import CaseResult, Results, StoredFinding
from kerncheck.results.summary import describe_example, describe_kind, printable, shortened

SARIF = "findings.sarif"
_LONGEST = 4000
_MOST_RESULTS = 5000  # as many as GitHub shows


@dataclass(frozen=True)
class Remark:
    rule: str
    level: str
    text: str
    places: Sequence[tuple[str, int]]  # each a path from the repository's root, and a line. The first is the main one
    identity: str


def remark_on(case: CaseResult, finding: StoredFinding) -> Remark:
    """The line that the message names first is its place."""
    named = [line for line in finding.source if line.named and line.path]
    named.sort(key=lambda line: finding.message.find(f"{line.file}:{line.line}"))
    example = f"\nExample: {text}" if (text := describe_example(finding)) else ""
    text = f"{case.name}: {describe_kind(finding)}\n{finding.message}{example}"
    identity = " ".join(filter(None, (finding.id, finding.buffer)))
    return Remark(finding.kind, "error", text, [(line.path or "", line.line) for line in named], identity)


def remarks_of(results: Results) -> Iterator[Remark]:
    return (remark_on(case, finding) for case in results.cases for finding in case.findings)


def render_sarif(remarks: Iterable[Remark]) -> str:
    """Leaves out what has no line in the repository."""
    placed = [remark for remark in remarks if remark.places][:_MOST_RESULTS]
    rules = [
        {"id": rule, "shortDescription": {"text": f"kerncheck: {rule}"}}
        for rule in sorted({each.rule for each in placed})
    ]
    results = [
        {
            "ruleId": remark.rule,
            "level": remark.level,
            "message": {"text": _plain(remark.text)},
            "locations": [_location(*remark.places[0])],
            "relatedLocations": [{"id": at, **_location(*place)} for at, place in enumerate(remark.places[1:], 1)],
            "partialFingerprints": {"kerncheck/v1": remark.identity},
        }
        for remark in placed
    ]
    tool = {"driver": {"name": "kerncheck", "version": kerncheck.__version__, "rules": rules}}
    return json.dumps({"version": "2.1.0", "runs": [{"tool": tool, "results": results}]}, indent=1) + "\n"


def _location(path: str, line: int) -> dict[str, object]:
    file = {"uri": quote(path.lstrip("/"), errors="replace"), "uriBaseId": "%SRCROOT%"}
    return {"physicalLocation": {"artifactLocation": file, "region": {"startLine": max(line, 1)}}}


def _plain(text: str) -> str:
    """In SARIF's plain text, brackets make links and braces placeholders."""
    text = re.sub(r"[\\\[\]]", r"\\\g<0>", shortened(printable(text), _LONGEST))
    return re.sub(r"[{}]", r"\g<0>\g<0>", text)
