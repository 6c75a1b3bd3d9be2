"""The stored formats, and what is computed from them: summaries, DataFrames, merges and diffs."""
