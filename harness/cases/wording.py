"""Put values into words, and keep users' text as text in a terminal or a shell command."""

import os
import shlex

from kvproof.reference.vocabulary import Marked, Scope, Symbols


def printable(text: str) -> str:
    """Spell out newlines, terminal escapes and all else that does not print as itself."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shell_word(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    escaped = (
        chr(b) if 32 <= b < 127 and chr(b) not in "\\'" else f"\\x{b:02x}"
        for b in os.fsencode(word)
    )
    return f"$'{''.join(escaped)}'"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def as_marked(symbols: Symbols) -> list[Marked]:
    return [symbol if isinstance(symbol, Marked) else Marked(symbol) for symbol in symbols]


def describe_symbols(symbols: Symbols) -> str:
    def describe(symbol: Marked) -> str:
        extra = f"+{symbol.extra_id}" if symbol.extra_id else ""
        media = f"<{symbol.media[0]}:{symbol.media[1]}>" if symbol.media else ""
        return f"{symbol.token}{extra}{media}"

    if len(symbols) > 24:
        head, tail = describe_symbols(symbols[:8]), describe_symbols(symbols[-8:])
        return f"{head[:-1]} ...{len(symbols) - 16} more... {tail[1:]}"
    return f"[{' '.join(map(describe, as_marked(symbols)))}]"


def describe_scope(scope: Scope) -> str:
    fields = [f"{name}={value!r}" for name, value in scope._asdict().items() if value is not None]
    return " ".join(fields) or "the default scope"
