"""Markdown in which text from users and from data stays text."""

from collections.abc import Iterable, Sequence

from miaforge.core.escaping import plain_markdown


def escape(value: object) -> str:
    text = "" if value is None else " ".join(str(value).split())
    return plain_markdown(text)


def table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """Empty if there are no rows."""
    body = [" | ".join(map(escape, row)) for row in rows]
    lines = [" | ".join(map(escape, header)), " | ".join("---" for _ in header), *body]
    return "\n".join(f"| {line} |" for line in lines) if body else ""


def section(title: str, *blocks: str) -> str:
    """Empty if all of its blocks are."""
    return "\n\n".join([f"## {escape(title)}", *filter(None, blocks)]) if any(blocks) else ""


def figure(value: float | None, low: float | None = None, high: float | None = None) -> str:
    if value is None:
        return ""
    return f"{value:.3f}" + ("" if low is None or high is None else f" ({low:.3f} to {high:.3f})")
