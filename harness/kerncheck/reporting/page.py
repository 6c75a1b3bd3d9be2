"""Renders a page of untrusted results: all text is escaped, and texts and lists have limits."""

import base64
import hashlib
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup

from kerncheck.results import summary

_TEMPLATES = Path(__file__).with_name("templates")
_LONGEST_TEXT = 400
_LONGEST_BLOCK = 6000


def render_page(template: str, styles: Iterable[str], script: str = "", **context: object) -> str:
    """The template must put `head` in its head and `script` at its end: the page's policy allows no other code."""
    css = "".join(map(_asset, styles))
    code = script and _asset(script)
    policy = (
        f"default-src 'none'; style-src {_hash(css)}; script-src {_hash(code)}; base-uri 'none'; form-action 'none'"
    )
    head = Markup(
        '<meta charset="utf-8">\n<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n<style>{css}</style>'
    )
    page = _environment().get_template(template)
    return page.render(head=head, script=Markup(code and f"<script>{code}</script>"), **context)


def compile_templates(prefix: str) -> None:
    """Compiles the templates now, so that `render_page` need not."""
    for template in _TEMPLATES.glob(f"{prefix}*.html"):
        _environment().get_template(template.name)


class Room:
    """A number of characters that the parts of a page share. In a template: `{% call(item) room.fill(items) %}`."""

    def __init__(self, characters: int, whole: str = "results.json") -> None:
        self._left, self._whole = characters, whole

    def fill(self, items: Iterable[object], caller: Callable[[object], str], tag: str = "p", more: str = "") -> Markup:
        """As many items as fit, and then how many did not."""
        parts, rest = [], 0
        for item in items:
            if self._left <= 0:
                rest += 1
                continue
            parts.append(caller(item))
            self._left -= len(parts[-1])
        if rest:
            parts.append(f'<{tag} class="quiet">{more or f"{rest:,} more"} did not fit: see {self._whole}.</{tag}>')
        return Markup("".join(parts))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        finalize=_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"summary": summary, "Room": Room}
    environment.filters["block"] = lambda text: Markup.escape(_text(text, _LONGEST_BLOCK))
    return environment


def _text(value: object, longest: int = _LONGEST_TEXT) -> str:
    return value if isinstance(value, Markup) else summary.printable(summary.shortened(str(value), longest))


def _asset(name: str) -> str:
    return (_TEMPLATES / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'" if text else "'none'"
