"""The name by which a worker asks for a huge example."""

from kerncheck.checks.examination import Subject
from kerncheck.checks.examine import examine
from kerncheck.checks.verdict import Verdict
from kerncheck.examples.budget import Huge
from kerncheck.examples.example import Example


def examine_huge(subject: Subject, example: Example, huge: Huge) -> Verdict:
    return examine(subject, example, huge=huge)
