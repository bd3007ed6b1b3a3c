import codecs

import pytest

# Each way in which an editor or a shell saves the same text.
SAVED = {
    "utf-8": lambda text: text.encode(),
    "a byte-order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "big-endian utf-16": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-le"),
    "big-endian utf-16 with no mark": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "utf-32 with no mark": lambda text: text.encode("utf-32-le"),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "a last ctrl-z": lambda text: f"{text}\x1a".encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16 and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "blank lines": lambda text: f"\n{text}".replace("\n", "\n \n").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}


@pytest.fixture(params=SAVED)
def saved_as(request):
    return SAVED[request.param]


@pytest.fixture
def write(tmp_path):
    def run(name, content):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return run
