import contextlib
import sys


@contextlib.contextmanager
def working_in(folder):
    """Runs in `folder` like a user, and forgets what was imported from it."""
    path = list(sys.path)
    try:
        with contextlib.chdir(folder):
            yield folder
    finally:
        sys.path[:] = path
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(folder)):
                del sys.modules[name]
