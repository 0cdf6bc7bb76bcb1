"""The public `__module__` of documented classes and functions."""

from collections.abc import Callable


def set_module[T](module_name: str) -> Callable[[T], T]:
    """Return a decorator that sets `__module__`, so that pickles omit the private module path.

    Decorate a class at its definition, since instances can exist before its public name is used.
    `inspect.getsource` then finds the methods of the class, but not the class itself.
    """

    def decorate(obj: T) -> T:
        obj.__module__ = module_name
        return obj

    return decorate
