"""`junit.xml`: one test for each case."""

import re
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from kerncheck.results import summary
from kerncheck.results.model import CaseResult, Results
from kerncheck.results.summary import describe_kind, finding_text, known_text, printable, shortened, shortfalls

_LONGEST_TEXT = 20_000
_LONGEST_ATTRIBUTE = 400
_ATTACHMENT = re.compile(r"\[(?=\[ATTACHMENT\|)")  # Jenkins and GitLab publish the file that such a mark names


def render_junit(results: Results, folder: Path) -> str:
    root = ElementTree.Element("testsuites", name="kerncheck")
    suite = ElementTree.SubElement(root, "testsuite", name=_plain(f"kerncheck ({results.backend})", _LONGEST_ATTRIBUTE))
    seen = Counter[tuple[str, str]]()
    for case in results.cases:
        # GitLab keeps only the first of two tests with the same names, and that may be the one that passed.
        group, name = _class_name(case.file), shortened(case.name, _LONGEST_ATTRIBUTE - 20)
        seen[group, name] += 1
        name += f" ({seen[group, name]})" if seen[group, name] > 1 else ""
        test = _add(suite, "testcase", "", name=name, classname=group, time=f"{case.seconds:.3f}")
        _add_outcome(test, case, [case.reason] if case.status == "error" else shortfalls(results, case), folder)
    totals = {
        "tests": str(len(results.cases)),
        "failures": str(len(suite.findall("testcase/failure"))),
        "errors": str(len(suite.findall("testcase/error"))),
        "time": f"{sum(case.seconds for case in results.cases):.3f}",
    }
    root.attrib.update(totals)
    suite.attrib.update(totals, skipped=str(len(suite.findall("testcase/skipped"))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _class_name(file: str) -> str:
    """Readers split it at dots into packages and a class: `cases/softmax.yaml` would be the class `yaml`."""
    return ".".join(re.findall(r"[^./\\]+", re.sub(r"\.ya?ml$", "", file))) or "cases"


def _add_outcome(test: ElementTree.Element, case: CaseResult, errors: list[str], folder: Path) -> None:
    findings = [f"{describe_kind(finding)}: {finding_text(folder, finding)}" for finding in case.findings]
    # Many readers show only a test's first failure, so all of a case's findings share one.
    if errors:
        _add(test, "error", "\n\n".join([*errors, *findings]), message=errors[0].partition("\n")[0], type="error")
    elif findings or case.status == "failed":
        kinds = ", ".join(map(describe_kind, case.findings))
        _add(test, "failure", "\n\n".join(findings) or case.reason, message=kinds or case.reason, type="finding")
    elif case.status == "skipped":
        _add(test, "skipped", case.reason, message=case.reason.partition("\n")[0])
    remarks = [
        *(f"Known: {known_text(case, finding)}" for finding in case.known),
        *(f"Not checked: {line}" for line in summary.gap_lines(case)),
        *case.notes,
        *([f"Printed:\n{case.printed}"] if case.printed.strip() else []),
    ]
    if remarks:
        _add(test, "system-out", "\n".join(remarks))


def _add(parent: ElementTree.Element, tag: str, text: str, /, **attributes: str) -> ElementTree.Element:
    element = ElementTree.SubElement(
        parent, tag, {key: _plain(value, _LONGEST_ATTRIBUTE) for key, value in attributes.items()}
    )
    element.text = _plain(text, _LONGEST_TEXT)
    return element


def _plain(text: str, longest: int) -> str:
    return _ATTACHMENT.sub("[ ", printable(shortened(text, longest)))
