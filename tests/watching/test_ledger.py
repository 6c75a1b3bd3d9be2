"""What `watch` makes of the findings that a program's processes send."""

from pathlib import Path

from kerncheck.kinds import Kind
from kerncheck.launch import Observation
from kerncheck.watching.ledger import Ledger
from kerncheck.watching.protocol import Found, Place, Subject


def test_another_race_of_the_same_kernel_is_named_with_its_own_tests():
    ledger = Ledger("pytest", lambda *_: None)
    for test, message in (("a", "between warps"), ("b", "between streams"), ("c", "between warps")):
        ledger.add(Found(Subject("k", Path("k.cu")), Place(test), Observation(Kind.RACE, message)))
    (finding,) = ledger.cases()[0].findings
    assert finding.message.splitlines()[-2:] == ["Seen 2 times, in 2 tests: a, c.", "Also, in b: between streams"]
    assert finding.occurrences == 3
