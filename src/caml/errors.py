"""Errors and warnings that a user can act on, and the argument checks that raise most of them."""

import inspect
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Annotated, Any

from pydantic import ConfigDict, Field, validate_call


class CamlError(Exception):
    """A failure that the commands report in one message, without a traceback."""


class InputError(CamlError, ValueError):
    """A setting or a file is wrong."""


class DivergedError(CamlError, FloatingPointError):
    """A loss is no longer finite."""


class CamlWarning(UserWarning):
    """Base class of all warnings. The commands print each in one line."""


class SettingWarning(CamlWarning):
    """A setting has no effect, or its value is questionable."""


class DataWarning(CamlWarning):
    """The data was read, but may not be what the user intended."""


class TargetLeakageWarning(DataWarning):
    """One input column determines the label."""


class IdentifierColumnWarning(DataWarning):
    """An input column looks like a row id."""


class OverlapWarning(DataWarning):
    """Examples that the run has learned were excluded from scoring or from learning."""


class StoredRunWarning(CamlWarning):
    """A stored run is outdated or incomplete."""


class PerformanceWarning(CamlWarning, RuntimeWarning):
    """A slower implementation replaces the usual one."""


def emit_warning(text: str, category: type[CamlWarning]) -> None:
    warnings.warn(text, category, stacklevel=2)


@contextmanager
def redirect_warnings(handle: Callable[[Warning], object]) -> Iterator[None]:
    """Pass each distinct `CamlWarning` to `handle`. Other warnings are shown as usual."""
    with warnings.catch_warnings(action="always", category=CamlWarning):
        show_others, messages = warnings.showwarning, set[str]()

        def handle_warning(message: Warning | str, category: type[Warning], *location: Any) -> None:
            if not isinstance(message, CamlWarning):
                show_others(message, category, *location)
            elif str(message) not in messages:
                messages.add(str(message))
                handle(message)

        warnings.showwarning = handle_warning  # type: ignore[assignment]
        yield


# Torch and NumPy raise general errors for these, which only their words tell apart.
_NO_MEMORY = re.compile(
    r"can(no|')t allocate memory|out of memory|not enough memory|bad_alloc|_ALLOC_FAILED"
    r"|size calculation overflowed|Overflow when unpacking long|array is too big"
    r"|Maximum allowed (dimension|size) exceeded",
    re.IGNORECASE,
)


def is_out_of_memory(error: BaseException) -> bool:
    general = isinstance(error, RuntimeError | TypeError | ValueError)
    return isinstance(error, MemoryError) or (general and bool(_NO_MEMORY.search(str(error))))


_validate = validate_call(config=ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False))
_checked_arguments: ContextVar[set[str] | None] = ContextVar("checked_arguments", default=None)


def checked[Function: Callable[..., Any]](constructor: Function) -> Function:
    """Validate a constructor's arguments against their annotations."""
    validated, names = _validate(constructor), list(inspect.signature(constructor).parameters)

    @wraps(constructor)
    def call_constructor(*arguments: Any, **keywords: Any) -> Any:
        if (recorded := _checked_arguments.get()) is not None:
            recorded.update(names[: len(arguments)], keywords.keys() & names)
        return validated(*arguments, **keywords)

    call_constructor.is_checked = True  # type: ignore[attr-defined]
    return call_constructor  # type: ignore[return-value]


@contextmanager
def record_checked_arguments() -> Iterator[set[str]]:
    """Collects the names of the arguments that reach `checked` constructors."""
    token = _checked_arguments.set(names := set[str]())
    try:
        yield names
    finally:
        _checked_arguments.reset(token)


Fraction = Annotated[float, Field(ge=0, le=1)]
Share = Annotated[float, Field(ge=0, lt=1)]


MAX_DATA_BYTES = 8 * 2**30


def check_size(size: int, source: object) -> None:
    if size > MAX_DATA_BYTES:
        raise InputError(
            f"{source} would take {size / 2**30:.1f} GiB in memory; "
            f"the limit is {MAX_DATA_BYTES / 2**30:g} GiB"
        )
