"""Points the compiler's errors at the user's source, since the user has never seen the model's text."""

import os
import re

from hlofarm._errors import CompileError

ERROR = re.compile(r".*?(?::(?P<row>\d+):\d+)?: error: (?P<what>.*?)(?: \(from (?P<file>.+):(?P<line>\d+)\))?")
FUNCTION = re.compile(r"\s*func\.func \w+ (@[^(]+\()")
ALIAS = re.compile(r"#loc\d*")
FILE = re.compile(r'loc\("([^"]+)":(\d+)')


def unescape(text: str) -> str:
    """MLIR doubles a backslash in a string, and writes any other unusual byte as a backslash and two hex digits."""
    escape = re.compile(rb"\\(\\|[0-9A-Fa-f]{2})")
    return os.fsdecode(
        escape.sub(lambda match: bytes.fromhex(match[1].decode()) if match[1] != b"\\" else match[1], text.encode())
    )


class ModelText:
    """StableHLO text in which the source location of each row can be looked up."""

    def __init__(self, text: str) -> None:
        self._rows = text.split("\n")
        self._aliases = {row.partition(" ")[0]: row for row in self._rows if row.startswith("#loc")}

    def location_of(self, row: int) -> tuple[str, int] | None:
        """Returns a row's source location. An op in one of JAX's functions gets that of the function's first call."""
        while 0 <= row < len(self._rows):
            if (aliases := ALIAS.findall(self._rows[row])) and (location := self._innermost_frame(aliases[-1])):
                return location
            name = next((match[1] for above in self._rows[row::-1] if (match := FUNCTION.match(above))), None)
            row = next((number for number, text in enumerate(self._rows) if f"call {name}" in text), -1)
        return None

    def _innermost_frame(self, alias: str) -> tuple[str, int] | None:
        location = self._aliases.get(alias, "").partition("=")[2]
        if match := FILE.search(location):
            return unescape(match[1]), int(match[2])
        return next(filter(None, map(self._innermost_frame, ALIAS.findall(location))), None)


def compile_error(errors: str, name: str, text: str) -> CompileError:
    """Builds an error in which each line begins with a source location, or else with the model's name."""
    model, lines, locations = ModelText(text), [], []
    for line in errors.splitlines():
        if match := ERROR.fullmatch(line):
            row = int(match["row"] or 0) - 1
            location = (match["file"], int(match["line"])) if match["file"] else model.location_of(row)
            locations += [location] if location else []
            line = f"{location[0]}:{location[1]}: {match['what']}" if location else f"{name}: {match['what']}"
        lines.append(line)
    return CompileError("\n".join(dict.fromkeys(lines)), *(locations[0] if locations else (None, None)))
