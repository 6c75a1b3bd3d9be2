"""The working tree, and the checkout whose code a run takes in its place."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

PACKAGE_FOLDERS = ("", "src", "python", "lib")  # in which a repository keeps its top-level packages

_KERNCHECK = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Trees:
    working: Path
    own: Path  # the working tree itself, if the run is of that
    installed: frozenset[str] = (
        frozenset()
    )  # the project's top-level modules, which may be installed in the environment
    others: tuple[Path, ...] = ()  # the repository's other working trees, from which it may be installed

    def is_code(self, path: Path) -> bool:
        """Whether it is the project's, in the working tree. An environment there is not, and nor is kerncheck."""
        is_inside = path.is_relative_to(self.working) and not path.is_relative_to(_KERNCHECK)
        is_ours = self.own != self.working and path.is_relative_to(self.own)
        return is_inside and not is_ours and not is_environment(path, self.working)

    def in_own(self, path: Path) -> Path:
        return self.own / path.relative_to(self.working) if self.is_code(path) else path

    def is_unchanged(self, path: Path) -> bool:
        """Whether the checkout has that file of the working tree, with the same bytes."""
        with suppress(OSError):
            return path.read_bytes() == self.in_own(path).read_bytes()
        return False

    def in_working(self, path: Path) -> Path:
        """For a file of another working tree, its place in this one."""
        roots = [root for root in (self.own, self.working, *self.others) if path.is_relative_to(root)]
        root = max(roots, key=lambda each: len(each.parts), default=None)  # one may lie inside another
        if root is None or root not in self.others or is_environment(path, root):
            return path
        return self.working / path.relative_to(root)


def is_environment(path: Path, root: Path) -> bool:
    """Whether the path lies in a virtual or conda environment, or a `pip install --target`, below that root."""
    folders = [each for each in (*reversed(path.parents), path) if each.is_relative_to(root) and each != root]
    return any(
        each.name == "site-packages"
        or (each / "pyvenv.cfg").exists()
        or (each / "conda-meta").exists()
        or any(each.glob("*.dist-info/INSTALLER"))
        for each in folders
    )
