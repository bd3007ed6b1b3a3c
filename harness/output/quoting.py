"""Keep users' text as text, in a terminal and in a shell command."""

import os
import shlex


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
