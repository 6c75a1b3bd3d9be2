"""Stands in for compute-sanitizer: runs the program, then logs what the target left in the file `seen`."""

import subprocess
import sys
from pathlib import Path

options = dict(each[2:].split("=", 1) for each in sys.argv[1:] if each.startswith("--"))
seen = Path("seen")
seen.write_text("")
subprocess.run([each for each in sys.argv[1:] if not each.startswith("--")], check=False)
with Path("calls").open("a") as calls:
    print(options["tool"], file=calls)
lines = ["COMPUTE-SANITIZER", *seen.read_text().splitlines(), "ERROR SUMMARY: some"]
Path(options["log-file"]).write_text("".join(f"========= {line}\n" for line in lines))
