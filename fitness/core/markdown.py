"""Puts other people's text into Markdown so that it stays text."""

import re

from fitness.core.values import one_line


def code(text: str, limit: int = 200) -> str:
    """`text` as a code span on one line, in which no markup has any effect."""
    line = one_line(text, limit).replace("`", "'")
    return f"`{line}`" if line else ""


def fenced(text: str, language: str = "text") -> str:
    """`text` as a code block that nothing in it can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
