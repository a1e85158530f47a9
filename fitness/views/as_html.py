"""Blocks as HTML: a whole page, or a piece of a notebook."""

import sys
from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from html import escape
from importlib.resources import files
from string import Template

from fitness.views import document
from fitness.views.document import Block, Toned, Words, diff_tone, filled, printable, toned


def as_page(title: str, blocks: Sequence[Block]) -> str:
    """A self-contained page that runs no script and loads nothing."""
    page = Template(_template("report.html"))
    return page.substitute(title=_text(title), style=_template("blocks.css"), body=_all(blocks, 2))


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def as_notebook_html(blocks: Sequence[Block]) -> str:
    body = "".join(
        _image(block) if isinstance(block, document.Picture) else _render(block, 4)
        for block in filled(blocks)
    )
    # The last two classes stop notebooks from typesetting text between dollar signs.
    classes = "fitness tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}"><style>{_template("blocks.css")}</style>{body}</div>'


@cache
def _template(name: str) -> str:
    return (files("fitness.views") / "templates" / name).read_text(encoding="utf-8")


def _image(picture: document.Picture) -> str:
    """Notebooks strip inline SVG from output that they do not trust, but keep images."""
    data = b64encode(picture.svg.encode()).decode()
    return f'<img alt="{_text(picture.description)}" src="data:image/svg+xml;base64,{data}">'


def _all(blocks: Sequence[Block], level: int) -> str:
    return "\n".join(_render(block, level) for block in filled(blocks))


def _render(block: Block, level: int) -> str:
    match block:
        case document.Banner(label, text):
            return f'<p class="banner">{_tag("b", label)} {_tag("span", text)}</p>'
        case document.Paragraph(words):
            return _tag("p", words)
        case document.Bullets(items):
            return f"<ul>{''.join(_tag('li', item) for item in items)}</ul>"
        case document.Facts():
            rows = (f"<tr>{_tag('th', name)}{_tag('td', v)}</tr>" for name, v in block.stated)
            return f'<table class="facts">{"".join(rows)}</table>'
        case document.Table():
            return _table(block)
        case document.Code(text, "diff"):
            lines = (_tag("span", Toned(s, diff_tone(s))) for s in text.rstrip().split("\n"))
            return '<pre class="diff">' + "\n".join(lines) + "</pre>"
        case document.Code(text, _):
            return _tag("pre", text.rstrip())
        case document.Picture(svg, description):
            return f'<figure role="img" aria-label="{_text(description)}">{svg}</figure>'
    assert isinstance(block, document.Section)
    body = _all(block.blocks, level + 1)
    if block.folded:
        return f"<details>{_tag('summary', block.title)}{body}</details>"
    return f"<section>{_tag(f'h{level}', block.title)}{body}</section>"


def _table(block: document.Table) -> str:
    columns = block.columns

    def row(tag: str, cells: Sequence[Words]) -> str:
        return f"<tr>{''.join(_tag(tag, cells[i], i in block.numeric) for i in columns)}</tr>"

    head, body = row("th", block.header), "".join(row("td", cells) for cells in block.rows)
    return f'<div class="wide"><table><thead>{head}</thead><tbody>{body}</tbody></table></div>'


def _tag(name: str, words: Words, numeric: bool = False) -> str:
    text, tone = toned(words)
    opening = name if tone == "plain" else f'{name} class="{tone}"'
    if name in ("td", "th"):
        # A notebook's own style would put every cell on the right, and outranks ours.
        opening += f' style="text-align:{"right;white-space:nowrap" if numeric else "left"}"'
    return f"<{opening}>{escape(text)}</{name}>"


def _text(text: str) -> str:
    return escape(printable(text))
