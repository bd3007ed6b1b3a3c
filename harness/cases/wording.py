"""Put values into words, and keep users' text as text in a terminal or a shell command."""

import os
import shlex

from kvproof.reference.vocabulary import Marked, Scope, Symbol, Symbols

_SYMBOLS_MAX = 24
_SYMBOLS_AT_EACH_END = 8


def printable(text: str) -> str:
    """Spell out newlines, terminal escapes and all else that does not print as itself."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shell_word(word: str) -> str:
    """Quote a word for a shell. Unlike `shlex.quote`, it leaves no control character raw."""
    if word.isprintable():
        return shlex.quote(word)
    return f"$'{''.join(map(_shell_byte, os.fsencode(word)))}'"


def _shell_byte(byte: int) -> str:
    character = chr(byte)
    is_plain = character.isascii() and character.isprintable() and character not in "\\'"
    return character if is_plain else f"\\x{byte:02x}"


def counted(number: int, noun: str) -> str:
    """Return "1 op" or "2,000 ops"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def plural(number: int, noun: str) -> str:
    """Return "1 block" or "2000 blocks", with the number as a case file has it."""
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def describe_symbol(symbol: Symbol) -> str:
    """Return a token, then `+id` if it has an extra id, and `<digest:index>` if it is media."""
    if not isinstance(symbol, Marked):
        return str(symbol)
    text = str(symbol.token)
    if symbol.extra_id:
        text += f"+{symbol.extra_id}"
    if symbol.media:
        digest, index = symbol.media
        text += f"<{digest}:{index}>"
    return text


def describe_symbols(symbols: Symbols) -> str:
    """Return the symbols in brackets. Of a long sequence, only the two ends are shown."""
    if len(symbols) <= _SYMBOLS_MAX:
        return f"[{_spaced(symbols)}]"
    head, tail = symbols[:_SYMBOLS_AT_EACH_END], symbols[-_SYMBOLS_AT_EACH_END:]
    left_out = len(symbols) - len(head) - len(tail)
    return f"[{_spaced(head)} ...{left_out} more... {_spaced(tail)}]"


def _spaced(symbols: Symbols) -> str:
    return " ".join(map(describe_symbol, symbols))


def describe_scope(scope: Scope) -> str:
    """Return the fields that are set, as in `lora='x' salt='y'`."""
    fields = [f"{name}={value!r}" for name, value in scope._asdict().items() if value is not None]
    return " ".join(fields) or "the default scope"
