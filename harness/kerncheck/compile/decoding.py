"""Turns a file's bytes into text, for case files and sources alike."""

from charset_normalizer import CharsetMatch, from_bytes

# With `ascii` among them, the search ends as soon as UTF-8 fits well.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be", "cp1252"]


def decode(data: bytes) -> str:
    """Raises UnicodeDecodeError, whose `reason` ends a sentence about the file, if no encoding fits."""
    matches = from_bytes(data, cp_isolation=_ENCODINGS, threshold=float("inf"), preemptive_behaviour=False)
    match = min(matches, key=_unlikeliness, default=None)
    if match is None:
        reason = "does not read as UTF-8, UTF-16, UTF-32 or Windows-1252. Save it as UTF-8"
        raise UnicodeDecodeError("utf-8", data, 0, len(data), reason)
    return str(match)


def _unlikeliness(match: CharsetMatch) -> tuple[bool, ...]:
    """The library ranks by how much a text looks like prose, which misreads UTF-8 that is dense with symbols."""
    names = match.could_be_from_charset
    return "\0" in str(match), not match.bom, "utf_8" not in names and "ascii" not in names, "cp1252" not in names
