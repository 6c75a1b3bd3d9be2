"""The manual has every key, word and option that the product takes."""

import re
from pathlib import Path

import pytest
import typer

from kerncheck.case import project
from kerncheck.case.expressions import FUNCTIONS
from kerncheck.case.json_schema import case_schema
from kerncheck.case.model import Layout, Regime
from kerncheck.cli import app
from kerncheck.kinds import Kind

DOCS = Path(__file__).parents[2] / "docs"
COMMANDS = typer.main.get_command(app).commands
PAGES = {name: name for name in ("watch", "opinfo", "mutate")} | dict.fromkeys(("init", "doctor"), "setup")
PAGES |= dict.fromkeys(("diff", "report", "compare", "bisect"), "ci")
TAKE_CASES = {"run", "fuzz", "faults", "mutate", "audit"}


def code_words(*pages):
    """The words in the pages' code spans and blocks."""
    text = "\n".join((DOCS / f"{page}.md").read_text() for page in pages)
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"(?s)```.*?```|`[^`]*`", text))))


def options_of(command):
    return {name for parameter in COMMANDS[command].params for name in parameter.opts if name.startswith("-")}


def test_every_key_and_word_of_a_case():
    schema = case_schema()
    keys = {key for record in (schema, *schema["definitions"].values()) for key in record.get("properties", ())}
    defaults = {key.replace("_", "-") for key in project._READERS}
    assert {"target", "cooperative", "with"} <= keys
    assert {*keys, *defaults, *FUNCTIONS, *Regime, *Layout} - code_words("cases") == set()
    assert set(Kind) - code_words("checks") == set()


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_and_option(command):
    assert {command, *options_of(command)} - code_words("commands", PAGES.get(command, "commands")) == set()


def test_the_table_says_which_commands_take_an_option():
    rows = re.findall(r"(?m)^\| `(-[\w-]+)[^`]*` \| ([\w, ]+) \|", (DOCS / "commands.md").read_text())
    listed = {option: TAKE_CASES if takers == "all" else set(takers.split(", ")) for option, takers in rows}
    shared = {option for command in TAKE_CASES - {"mutate"} for option in options_of(command)}
    assert listed == {option: {each for each in TAKE_CASES if option in options_of(each)} for option in shared}
