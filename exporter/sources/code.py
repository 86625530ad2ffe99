"""Models defined in Python: `file.py:name` and `package.module:name`."""

from __future__ import annotations

import ast
import contextlib
import importlib
import importlib.machinery
import importlib.util
import inspect
import itertools
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import torch

from exporter.errors import UsageError, suggest
from exporter.python import frames
from exporter.sources.bundle import Bundle, Component, Request

_REFERENCE = re.compile(r"(?P<where>.+?)(?::+\s*(?P<name>[\w.]*)\s*(?P<arguments>\(.*\))?\s*)?", re.DOTALL)


def load_code(request: Request) -> Bundle:
    model = build_model(request.name).eval()
    warning = None
    if request.pretrained and list(model.parameters()):
        warning = f"No --weights given: the weights are random, unless {request.name} loads its own."
    return Bundle([Component(model)], model=model, warning=warning)


def build_model(reference: str) -> torch.nn.Module:
    """`name` is a model, or a class or function that makes one, with literal arguments if any: `Net(classes=10)`."""
    parts = _REFERENCE.fullmatch(reference)
    where, name, arguments = parts.groups("") if parts else ("", "", "")
    args, kwargs = _literal_arguments(arguments or "()")
    # Weights that stay random are then the same for `convert` and a later `check`.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        found = _attribute(_import(where), where, name)
        if callable(found) and not isinstance(found, torch.nn.Module):
            try:
                inspect.signature(found).bind(*args, **kwargs)
            except TypeError as error:
                raise UsageError(
                    f"Cannot call {name}: {error}. Give its arguments as in '{where}:{name}(width=64)', "
                    "or name a function that builds the model"
                ) from error
            with _users_code(f"Calling {name}"):
                found = found(*args, **kwargs)
        elif arguments:
            raise UsageError(f"{name} is not a class or function, so it takes no arguments")
    if not isinstance(found, torch.nn.Module):
        raise UsageError(f"{reference} gives a {type(found).__name__}, not a torch.nn.Module")
    return found


def search_first(*folders: Path) -> None:
    """Lets the user's code import what `python file.py` and `python -m` would."""
    sys.path[:0] = [str(folder) for folder in folders]


def _literal_arguments(text: str) -> tuple[list[object], dict[str, object]]:
    try:
        match ast.parse(f"call{text}", mode="eval").body:
            case ast.Call(func=ast.Name(), args=args, keywords=keywords) if all(word.arg for word in keywords):
                values = [ast.literal_eval(arg) for arg in args]
                return values, {str(word.arg): ast.literal_eval(word.value) for word in keywords}
        raise ValueError(text)
    except (SyntaxError, ValueError, TypeError) as error:
        raise UsageError(f"The arguments {text} must be Python literals, as in (10, act='relu')") from error


def _import(where: str) -> ModuleType:
    if where.lower().endswith(".py"):
        return _import_file(Path(where).expanduser())
    if not all(part.isidentifier() for part in where.split(".")):
        raise UsageError(f"Cannot read the model {where!r}; {_FORMS}")
    search_first(Path.cwd())
    with _users_code(f"Importing {where}"):
        try:
            return importlib.import_module(where)
        except ModuleNotFoundError as error:
            if not f"{where}.".startswith(f"{error.name}."):
                raise
    raise UsageError(f"There is no file, folder or module {where!r}; {_FORMS}")


_FORMS = "write file.py:name, package.module:name, hf:REPO, timm:NAME, torchvision:NAME or the path of a saved model"


def _import_file(path: Path) -> ModuleType:
    path = path.resolve(strict=True)
    packages = list(itertools.takewhile(lambda folder: (folder / "__init__.py").is_file(), path.parents))
    root = packages[-1].parent if packages else path.parent
    search_first(root, path.parent, Path.cwd())
    name = ".".join([*(package.name for package in reversed(packages)), path.stem])
    with _users_code(f"Importing {path.name}"):
        if packages and path.suffix == ".py":
            return importlib.import_module(name)
        # A file called `random.py` must not replace the module of that name.
        name = f"{name}_of_user" if name in sys.modules else name
        loader = importlib.machinery.SourceFileLoader(name, str(path))  # Python itself would not import `NET.PY`
        spec = importlib.util.spec_from_file_location(name, path, loader=loader)
        assert spec
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        loader.exec_module(module)
        return module


def _attribute(module: ModuleType, where: str, name: str) -> object:
    found: object = module
    for part in name.split("."):
        if not hasattr(found, part):
            choices = [key for key, value in vars(module).items() if _may_be_model(value, module)]
            problem = f"{where} has no {name!r}" if name else f"Say which model to take, as {where}:NAME"
            raise UsageError(f"{problem}. {suggest(name, choices)}")
        found = getattr(found, part)
    return found


def _may_be_model(value: object, module: ModuleType) -> bool:
    defined_here = callable(value) and str(getattr(value, "__module__", "")).startswith(module.__name__)
    return defined_here or isinstance(value, torch.nn.Module)


@contextlib.contextmanager
def _users_code(doing: str) -> Iterator[None]:
    arguments, sys.argv = sys.argv, sys.argv[:1]  # training scripts parse them on import
    try:
        yield
    except SystemExit as error:
        raise UsageError(f'{doing} ended the program; put its script under if __name__ == "__main__"') from error
    except Exception as error:
        origin = frames.origin_of_error(error)
        place = "" if origin.file in ("", __file__) else f" at {origin}"
        raise UsageError(f"{doing} failed{place}: {type(error).__name__}: {error}") from error
    finally:
        sys.argv = arguments
