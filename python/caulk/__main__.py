"""Runs an unmodified program, with caulk enabled in whichever framework it imports."""

import argparse
import atexit
import os
import runpy
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from ._switch import TALLY

# Each of ours is enabled as soon as the program has imported what it takes over. Importing a framework any
# earlier would defeat the settings that a program makes in its environment first.
_TAKEN_OVER = {"torch": "caulk.torch._enable", "jax": "caulk.jax._enable"}


class _EnablingFinder(MetaPathFinder):
    def __init__(self) -> None:
        self._searching: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _TAKEN_OVER or name in self._searching:
            return None
        self._searching.add(name)
        try:
            spec: Any = find_spec(name)
        finally:
            self._searching.remove(name)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_enable(module: ModuleType) -> None:
            del spec.loader.exec_module
            execute(module)
            _enable(name)

        spec.loader.exec_module = execute_and_enable
        return spec  # type: ignore[no-any-return]


def _enable(imported: str) -> None:
    try:
        import_module(_TAKEN_OVER[imported]).enable()
    except (
        AttributeError,
        ImportError,
    ) as error:  # The program must still run with a framework that we do not know.
        print(f"caulk cannot be enabled for this {imported}: {error}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m caulk", description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "--report", action="store_true", help="end by listing the calls that caulk took and left"
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="SCRIPT names a module")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="SCRIPT ...", help="with its arguments")
    options = parser.parse_args()
    if not options.command:
        parser.error("give a script to run")
    script = options.command[0]
    if not options.is_module and not os.path.exists(script):
        parser.error(f"there is no script {script!r}")

    if options.report:
        TALLY.is_on = True
        atexit.register(lambda: print(TALLY.report(), file=sys.stderr))
    sys.meta_path.insert(0, _EnablingFinder())
    for name in _TAKEN_OVER.keys() & sys.modules.keys():
        _enable(name)
    sys.argv = options.command
    if options.is_module:
        runpy.run_module(script, run_name="__main__", alter_sys=True)
        return
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = os.path.dirname(os.path.realpath(script))
    runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    main()
