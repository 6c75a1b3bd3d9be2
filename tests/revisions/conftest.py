import os
import subprocess

import pytest


class Repository:
    """The project's folder, under git."""

    def __init__(self, project):
        self.project, self.root = project, project.folder
        self.git("init", "-qb", "main")
        project.write(".gitignore", "/out*\n*.so\ngenerated.py\n")

    def git(self, *arguments, folder=None):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org", "-c", "protocol.file.allow=always"]
        done = subprocess.run([*command, *map(str, arguments)], cwd=folder or self.root, capture_output=True, text=True)
        assert not done.returncode, done.stderr
        return done.stdout.strip()

    def commit(self, files, message="Change"):
        for name, text in files.items():
            self.project.write(name, text)
        self.git("add", "-A")
        self.git("commit", "-qm", message, "--allow-empty")
        return self.git("rev-parse", "HEAD")

    def state(self):
        """Every file of the checkout and of .git, but for the reports."""
        files = (each for each in self.root.rglob("*") if not each.relative_to(self.root).parts[0].startswith("out"))
        return {file: file.read_bytes() for file in files if file.is_file()}

    def run(self, *arguments, backend="cpu", examples=6):
        return self.project.command(*arguments, "--backend", backend, "--examples", examples, "--jobs", 1)


@pytest.fixture
def repository(project, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    return Repository(project)
