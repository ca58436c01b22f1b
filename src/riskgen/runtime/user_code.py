"""Loads models and methods from users' own files, and finds out which files those need.

A user's imports are looked for beside their file and in the working folder. Neither is put on
`sys.path`, where a file such as `random.py` would take the place of a module that a library needs.
"""

import importlib.util
import sys
import sysconfig
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from itertools import takewhile
from pathlib import Path
from typing import Any

from riskgen.errors import UserError, suggest

MODULE_PREFIX = "riskgen_user_"
LIBRARY_FOLDERS = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1])
SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/lib", "/usr/share/")

Listener = Callable[[str, tuple[Any, ...]], None]
_listeners: list[Listener] = []


def _is_library(file: str) -> bool:
    path = Path(file)
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return installed or file.startswith("<") or any(map(path.is_relative_to, LIBRARY_FOLDERS))


class UserImports:
    """This import finder looks in the user's folders, but only on behalf of the user's code."""

    def __init__(self) -> None:
        self.folders: list[str] = []
        self.path_before: list[str] | None = None  # while a user's file runs
        self.modules: set[str] = set()  # the top-level names that are the user's

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if path is not None or name in sys.stdlib_module_names:
            return None
        stack = traceback.walk_stack(sys._getframe(1))
        callers = [str(frame.f_globals.get("__name__")).partition(".")[0] for frame, _ in stack]
        theirs = [each in self.modules for each in callers if "importlib" not in each]
        if not any(theirs) or not (spec := PathFinder.find_spec(name, self.search_path())):
            return None
        # An installed package comes first for a library, such as pickle, that the user has called.
        # It also comes before a folder with no __init__.py.
        if not (theirs[0] and spec.origin) and self._is_installed(name):
            return None
        if not spec.origin:  # a namespace package would go on to search sys.path
            spec.submodule_search_locations = list(spec.submodule_search_locations or [])
        self.modules.add(name)
        return spec

    def search_path(self) -> list[str]:
        """Return the folders, with those that the running file put at either end of `sys.path`."""
        before = sys.path if self.path_before is None else self.path_before
        first = list(takewhile(lambda each: each not in before, sys.path))
        last = [each for each in sys.path if each not in before]
        found = (str(Path(each).resolve()) for each in (*first, *self.folders, *last))
        return [
            each for each in dict.fromkeys(found) if each in self.folders or not _is_library(each)
        ]

    def _is_installed(self, name: str) -> bool:
        return any(each.find_spec(name, None) for each in sys.meta_path if each is not self)

    def look_in(self, folders: list[str]) -> None:
        """Search these folders first from now on.

        Two models may each have their own `blocks.py`.
        """
        before, self.folders = self.folders, list(dict.fromkeys([*folders, *self.folders]))
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        for name in [*self.modules]:
            old, new = (_place(name, each) for each in (before, self.folders))
            if old != new:
                self.forget(name)

    def forget(self, name: str) -> None:
        """Let a package be imported anew, unless it holds compiled code, which cannot be."""
        parts = [each for each in sys.modules if each.partition(".")[0] == name]
        if all((_file_of(each) or ".py").endswith(".py") for each in parts):
            for each in parts:
                del sys.modules[each]


_imports = UserImports()


def _place(name: str, folders: list[str]) -> object:
    spec = PathFinder.find_spec(name, folders)
    return spec and (spec.origin or next(iter(spec.submodule_search_locations or []), None))


def _file_of(module: str) -> str | None:
    """Return a module's file from its own entries, as a lazy module imports for any attribute."""
    return getattr(sys.modules[module], "__dict__", {}).get("__file__")


@contextmanager
def running_user_code(file: Path) -> Iterator[None]:
    """Let a user's file import its neighbours. What it adds to `sys.path` then serves only it."""
    _imports.look_in([str(file.parent.resolve()), str(Path.cwd())])
    path, modules, outer = list(sys.path), set(sys.modules), _imports.path_before
    _imports.path_before = path
    try:
        yield
    finally:
        _imports.folders, _imports.path_before = _imports.search_path(), outer
        # Libraries add folders too, for the packages that they bundle.
        sys.path[:] = [each for each in sys.path if each in path or _is_library(str(each))]
        for name in set(sys.modules) - modules:
            top = name.partition(".")[0]
            if top not in modules and (source := _file_of(name)) and not _is_library(source):
                _imports.modules.add(top)


def load_python(file: Path, attribute: str) -> Any:
    """Run a user's file, and return something that it defines."""
    spec = importlib.util.spec_from_file_location(MODULE_PREFIX + file.stem, file)
    if spec is None or spec.loader is None:
        raise UserError(f"{file} is not a Python file.")
    with running_user_code(file):
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        _imports.modules.add(spec.name.partition(".")[0])
        spec.loader.exec_module(module)
    if not hasattr(module, attribute):
        raise UserError(f"{file} defines no '{attribute}'. {suggest(attribute, vars(module))}")
    return getattr(module, attribute)


def place_in_user_code(error: BaseException) -> str:
    places = [
        f" in {Path(frame.f_code.co_filename).name}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] in _imports.modules
    ]
    return places[-1] if places else ""


@cache
def _install_audit_hook() -> None:
    """Install one audit hook for all listeners, since Python cannot remove such a hook."""

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        for listener in _listeners:
            listener(event, arguments)

    sys.addaudithook(hear)


@contextmanager
def _listening(listener: Listener) -> Iterator[None]:
    _install_audit_hook()
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@contextmanager
def code_run() -> Iterator[set[Path]]:
    """Collect the user's source files that are run meanwhile, in whatever way they are reached."""
    for name in _imports.modules:  # or those that are imported already would go unheard
        _imports.forget(name)
    _imports.folders = []
    importlib.invalidate_caches()
    seen: set[Path] = set()
    started, temporary = time.time(), tempfile.gettempdir()

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        file = getattr(arguments[0], "co_filename", "<") if event == "exec" else "<"
        if (
            file.startswith("<")
            or _is_library(file)
            or not (path := Path(file).resolve()).is_file()
        ):
            return
        # Libraries write modules of their own there, and delete them on leaving.
        if not (path.is_relative_to(temporary) and path.stat().st_mtime > started):
            seen.add(path)

    with _listening(hear):
        yield seen


@contextmanager
def files_read() -> Iterator[set[Path]]:
    """Collect the files that users' code opens and the folders that it lists, libraries' aside."""
    import safetensors.torch

    seen: set[Path] = set()
    opener = safetensors.safe_open

    def note(name: object) -> None:
        if isinstance(name, str | Path) and not str(name).startswith(SYSTEM_FOLDERS):
            seen.update([] if _is_library(str(name)) else [Path(name)])

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        # Two frames up, past the audit hook, is the code that asked.
        heard = event in ("open", "os.listdir", "os.scandir")
        if heard and "importlib" not in sys._getframe(2).f_code.co_filename:
            note(arguments[0])

    def safe_open(filename: Any, *arguments: Any, **options: Any) -> Any:
        note(filename)  # it opens files in Rust, which Python's audit does not hear
        return opener(filename, *arguments, **options)

    def replace_opener(function: Any) -> None:
        for module in (safetensors, safetensors.torch):
            vars(module)["safe_open"] = function

    replace_opener(safe_open)
    try:
        with _listening(hear):
            yield seen
    finally:
        replace_opener(opener)
