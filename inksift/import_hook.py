"""
An import hook that registers inksift with a library as soon as something else imports that library.

A plain registration would load torch on `import inksift`, which every worker process and `--help` would pay for.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def import_with(library: str, module: str) -> None:
    """Import `module` at once if `library` is already loaded, and otherwise right after `library` is imported."""
    if library in sys.modules:
        importlib.import_module(module)
    else:
        sys.meta_path.insert(0, _Watcher(library, module))


class _Watcher:
    """
    A `sys.meta_path` finder that imports `module` once `library` has been imported, and then removes itself.

    It also waits for inksift's own modules to finish loading. If one of them is what imports the library, it is still
    half initialised at that point, and `module` could not import from it.
    """

    def __init__(self, library: str, module: str) -> None:
        self._library, self._module = library, module
        self._unfinished: set[str] = set()

    def find_spec(self, name: str, *args: Any) -> ModuleSpec | None:
        if name != self._library and not name.startswith("inksift."):
            return None
        finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec: Any = next(filter(None, (finder.find_spec(name, *args) for finder in finders)), None)
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_register(module: ModuleType) -> None:
            self._unfinished.add(module.__name__)
            try:
                execute(module)
            finally:
                self._unfinished.discard(module.__name__)
            if not self._unfinished and self._library in sys.modules and self in sys.meta_path:
                sys.meta_path.remove(self)
                importlib.import_module(self._module)

        spec.loader.exec_module = execute_and_register
        return spec
