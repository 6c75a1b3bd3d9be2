"""`compare` and `bisect`: the cases of the working tree, run against the code of other revisions."""
