"""Can the target be captured in a CUDA graph, and does a replay on new values give what a call gives?"""

from kerncheck.backends.conditions import AGAIN
from kerncheck.checks.bits import describe_difference, map_difference
from kerncheck.checks.examination import Examination
from kerncheck.checks.refill import with_other_values
from kerncheck.checks.stability import Likeness
from kerncheck.errors import UnsupportedError
from kerncheck.execution.graphs import Replay
from kerncheck.execution.naming import Results
from kerncheck.kinds import Kind

_CAUSES = (
    "Work on a stream that the capture does not include, and values that the host has read, stay as they were then."
)


def check_graph(exam: Examination, results: Results) -> None:
    if any(map(exam.has_new, Kind)) or exam.explained:
        return exam.skip([Kind.GRAPH], "the results of a plain call are wrong already")
    other = with_other_values(exam)
    call = exam.attempt(AGAIN, stimulus=other)
    called = exam.accept(call, "These are the values of the next seed, which a graph is replayed on.")
    try:
        execution = exam.attempt(AGAIN, Replay(exam.subject.target, other))
    except UnsupportedError as error:
        exam.impaired[Kind.GRAPH] = error.cause
        return None
    exam.ran.add(Kind.GRAPH)
    for seen in execution.trial.observations:
        if seen.kind == Kind.GRAPH:
            exam.report(Kind.GRAPH, seen.message)
        elif not exam.has(seen.kind):
            exam.report(Kind.GRAPH, f"fails in a graph: {seen.message}")
    if execution.error:
        exam.report(Kind.GRAPH, f"cannot be captured: it raises {execution.error.text}")
    if (replayed := execution.results) is not None:
        if (objection := exam.objection(execution)) is not None and exam.objection(call) is None:
            exam.report(Kind.GRAPH, f"a replay on new values fails `validate`: {objection}\n{_CAUSES}")
        likeness = Likeness(exam, None)  # a target may sum in another order while it is captured
        for name in likeness.differences(called, replayed, called, likeness.roughly):
            difference = describe_difference(replayed[name], called[name], "{} in a replay, but {} from a call")
            where = map_difference(name, replayed[name], called[name])
            exam.report(Kind.GRAPH, f"{name} is wrong in a replay on new values: {difference}\n{_CAUSES}", name, where)
    if (doubt := execution.trial.unchecked.get(Kind.GRAPH)) and not exam.has(Kind.GRAPH):
        exam.impaired[Kind.GRAPH] = doubt
    return None
