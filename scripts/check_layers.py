"""check_layers.py FILE...: checks that C++ files keep to the project's layers.

- A folder includes only itself and the folders that CMakeLists.txt adds before it.
- The farm does not include the compiler, and the runtime includes neither, so that each can be linked alone.
- A folder's code is in the namespace of that name. base/ is the exception: its names are in `hlofarm` itself.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COMPILER = {"compiler", "backends", "autotune"}
FARM = {"protocol", "storage", "monitoring", "coordinator", "worker", "client"}
# The lower folders that a folder must not include either.
KEPT_APART = {
    "runtime": COMPILER | FARM,
    **dict.fromkeys([*COMPILER, "jobs"], FARM),
    **dict.fromkeys(FARM, COMPILER | {"runtime"}),
}


def libraries() -> list[str]:
    """The folders that are libraries, lowest first."""
    folders = re.findall(r"^add_subdirectory\((\w+)\)", (ROOT / "CMakeLists.txt").read_text(), re.MULTILINE)
    return folders[: folders.index("cli") + 1]


def mistakes_in(path: str, text: str, order: list[str]) -> Iterator[str]:
    folder = path.split("/")[0]
    if folder not in order:
        return
    namespace = "hlofarm" if folder == "base" else f"hlofarm::{folder}"
    for number, line in enumerate(text.splitlines(), 1):
        if (included := re.match(r'#include "(\w+)/', line)) and included[1] in [*order, "tests"]:
            if included[1] not in order[: order.index(folder) + 1]:
                yield f"{path}:{number}: {folder}/ must not include {included[1]}/, which lies above it"
            elif included[1] in KEPT_APART.get(folder, ()):
                yield f"{path}:{number}: {folder}/ must not include {included[1]}/, since it is linked without it"
        elif (opened := re.match(r"namespace (hlofarm(::\w+)?)[\w:]* \{", line)) and opened[1] != namespace:
            yield f"{path}:{number}: the namespace of {folder}/ is {namespace}, not {opened[1]}"


def main() -> str | int:
    order = libraries()
    found = (mistakes_in(path, Path(path).read_text(encoding="utf-8"), order) for path in sys.argv[1:])
    return "\n".join(mistake for mistakes in found for mistake in mistakes) or 0


if __name__ == "__main__":
    sys.exit(main())
