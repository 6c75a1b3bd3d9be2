"""Usage: fetch_sources.py LIST. Downloads the releases in that TOML file, and unpacks them in `.sources` beside it.

`pip download` would run each sdist's build script, so this asks pip's own finder, which follows pip's settings.
"""

import hashlib
import shutil
import sys
import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pip._internal.commands import create_command

STAMP = ".release"


@dataclass(frozen=True)
class Release:
    project: str
    file: str
    sha256: str
    keep: str


def download(release: Release, archive: Path) -> None:
    command: Any = create_command("download")
    options, _ = command.parse_args([])
    with command.main_context():
        session = command.get_default_session(options)
        finder = command._build_package_finder(options, session, ignore_requires_python=True)
        links = [each.link for each in finder.find_all_candidates(release.project)]
        link = next((each for each in links if each.filename == release.file), None)
        if link is None:
            sys.exit(f"pip finds no {release.file} for {release.project}. Check its index with `pip config list`.")
        with session.get(link.url_without_fragment, headers={"Accept-Encoding": "identity"}, stream=True) as response:
            response.raise_for_status()
            with archive.open("wb") as file:
                shutil.copyfileobj(response.raw, file)


def fetch(release: Release, folder: Path) -> None:
    stamp = folder / STAMP
    if stamp.is_file() and stamp.read_text() == repr(release):
        return
    print(f"Downloading {release.file}", flush=True)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        archive = Path(scratch, release.file)
        download(release, archive)
        if (found := hashlib.sha256(archive.read_bytes()).hexdigest()) != release.sha256:
            sys.exit(f"{release.file} has the SHA-256 {found}, where {release.sha256} is pinned.")
        if archive.suffix == ".whl":
            shutil.unpack_archive(archive, scratch, "zip")
        else:
            shutil.unpack_archive(archive, scratch, filter="data")
        shutil.rmtree(folder, ignore_errors=True)
        Path(scratch, release.keep).rename(folder)
    stamp.write_text(repr(release))


if __name__ == "__main__":
    listed = Path(sys.argv[1])
    for name, pins in tomllib.loads(listed.read_text()).items():
        fetch(Release(**pins), listed.parent / ".sources" / name)
