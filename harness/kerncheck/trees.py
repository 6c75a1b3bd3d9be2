"""The working tree, and the checkout whose code a run takes in its place."""

from dataclasses import dataclass
from pathlib import Path

PACKAGE_FOLDERS = ("", "src", "python", "lib")  # in which a repository keeps its top-level packages

_KERNCHECK = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Trees:
    working: Path
    own: Path  # the working tree itself, if the run is of that
    installed: frozenset[str] = frozenset()  # the project's top-level modules that are installed in the environment

    def is_code(self, path: Path) -> bool:
        """Whether it is the project's, in the working tree. An environment there is not, and nor is kerncheck."""
        is_inside = path.is_relative_to(self.working) and not path.is_relative_to(_KERNCHECK)
        is_ours = self.own != self.working and path.is_relative_to(self.own)
        return is_inside and not is_ours and not is_environment(path, self.working)

    def in_own(self, path: Path) -> Path:
        return self.own / path.relative_to(self.working) if self.is_code(path) else path


def is_environment(path: Path, root: Path) -> bool:
    """Whether the path lies in a virtual or conda environment below that root."""
    folders = (each for each in (path, *path.parents) if each.is_relative_to(root) and each != root)
    return any(
        each.name == "site-packages" or (each / "pyvenv.cfg").exists() or (each / "conda-meta").exists()
        for each in folders
    )
