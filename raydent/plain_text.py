"""Show a user's text as text, so that no terminal or Markdown viewer obeys it."""

import html
import re
import unicodedata

_UNSHOWN_CATEGORIES = ("Cc", "Cs")  # control characters and lone surrogates
_INLINE_MARKUP = re.compile(r"[\\`*_\[\]|~#$]")
# What begins a list, a rule or a heading's underline.
_LINE_MARKUP = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+=]))")


def for_terminal(text: str) -> str:
    r"""Replace control characters, line breaks among them, with their escapes.

    >>> print(for_terminal("é\x1b[2J\n"))
    é\x1b[2J\n
    """
    return "".join(
        ascii(character)[1:-1] if unicodedata.category(character) in _UNSHOWN_CATEGORIES else character
        for character in text
    )


def lines_for_terminal(text: str) -> str:
    """As `for_terminal`, but keep the line breaks."""
    return "\n".join(map(for_terminal, text.split("\n")))


def for_markdown(text: str) -> str:
    r"""Escape HTML, Markdown and control characters. Line breaks are kept.

    >>> print(for_markdown("<b>Clinic</b> *A*\n1. visit"))
    &lt;b&gt;Clinic&lt;/b&gt; \*A\*
    1\. visit
    """
    lines = []
    for line in text.split("\n"):
        line = html.escape(for_terminal(line.strip()), quote=False)
        line = _INLINE_MARKUP.sub(r"\\\g<0>", line)
        lines.append(_LINE_MARKUP.sub(r"\1\\", line))
    return "\n".join(lines)
