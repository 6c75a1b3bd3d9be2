"""Gives a case from an older `results.json` the fields whose facts it has only in words.

No other code reads a stored message. The words here are those of the files, so they stay when our messages change.
"""

from typing import Any

Record = dict[str, Any]

_ASKED_FOR = ("it requires ", "each of its examples requires ", "checked nothing: no example ran, and no launch")
_MOVED = "has other bits than in the baseline"
_MOST_FOUND = 100  # each example gets a copy, and nobody vouches for the file


def migrated(case: Record) -> Record:
    """The case with every field. Whatever is malformed stays as it is, for the model to report."""
    checks = case.get("checks")
    if "statuses" in case or not isinstance(checks, dict):
        return case
    added: Record = {"statuses": {kind: _status_in(str(text)) for kind, text in checks.items()}}
    if case.get("status") == "skipped":
        added["incomplete"] = case.get("incomplete", not str(case.get("reason")).startswith(_ASKED_FOR))
    if findings := _records(case, "findings"):
        added["findings"] = [{"against_baseline": _MOVED in str(each.get("message"))} | each for each in findings]
    # These files do not say which findings an example had, so one that failed may have had any.
    seen = (*findings, *_records(case, "known"))[:_MOST_FOUND]
    found = [(each.get("kind"), each.get("output")) for each in seen]
    if runs := _records(case, "runs"):
        added["runs"] = [{"found": found} | run if run.get("outcome") == "failed" else run for run in runs]
    return case | added


def _status_in(text: str) -> Record:
    """The fields of a check's status, from its text in `checks`."""
    if text == "ran":
        return {"extent": "full"}
    if text.startswith("ran, against"):
        return {"extent": "baseline" if "baseline" in text else "digests"}
    if text.startswith("ran"):
        return {"extent": "partial", "why": text.removeprefix("ran, but ")}
    return {"extent": "none", "why": text.removeprefix("not run: ")}


def _records(case: Record, key: str) -> list[Record]:
    entries = case.get(key)
    return list(entries) if isinstance(entries, list | tuple) and all(type(each) is dict for each in entries) else []
