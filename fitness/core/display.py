"""Tables for notebooks."""

from collections.abc import Iterable, Sequence
from html import escape

from fitness.core.values import encodable, format_number


def html_table(header: Sequence[str], rows: Iterable[Sequence[object]], caption: str = "") -> str:
    """A table in which every cell is text, whatever it contains."""
    head = "".join(_cell("th", name) for name in header)
    body = "".join(f"<tr>{''.join(_cell('td', value) for value in row)}</tr>" for row in rows)
    title = f"<p><strong>{escape(caption)}</strong></p>" if caption else ""
    # The classes stop notebooks from typesetting text between dollar signs as mathematics.
    return encodable(
        f'<div class="tex2jax_ignore mathjax_ignore">{title}'
        f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>"
    )


def _cell(tag: str, value: object) -> str:
    if isinstance(value, float):
        return f"<{tag}>{format_number(value)}</{tag}>"
    return f'<{tag} style="text-align:left">{escape("" if value is None else str(value))}</{tag}>'
