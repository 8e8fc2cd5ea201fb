"""From a section of the settings to its class, its constructor's parameters, and an object."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pkgutil import resolve_name
from typing import Any

from pydantic import ValidationError

from caml.config.schema import Section
from caml.errors import InputError, SettingWarning, emit_warning, record_checked_arguments


def resolve_class[T](section: Section, base: type[T]) -> type[T]:
    """The class that the section names, or `base` if it names none.

    Only subclasses of `base` are built, so a stored run cannot name just any function.
    """
    if not (name := section.get("_target_")):
        return base
    try:
        target = resolve_name(str(name))
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"cannot import {section.key}._target_={name} ({error}); "
            "name the directory of your own classes with --config-dir, or put it on sys.path"
        ) from error
    if not (isinstance(target, type) and issubclass(target, base)):
        raise InputError(f"{section.key}._target_={name} is not a subclass of {base.__name__}")
    return target


def get_parameters(target: type) -> dict[str, inspect.Parameter]:
    """A constructor's parameters, with those that it passes on to its base as **settings."""
    found: dict[str, inspect.Parameter] = {}
    for _, parameters in _iterate_constructors(target):
        found = parameters | found
    return found


def create_factory[T](section: Section, base: type[T], **context: Any) -> partial[T]:
    """The class with the section's settings, and whatever it takes of the `context`."""
    target = resolve_class(section, base)
    accepted = get_parameters(target)
    for key in section.arguments.keys() - accepted.keys():
        raise InputError(f"{section.key}.{key} is not a setting of {target.__name__}")
    return partial(
        target, **{k: v for k, v in context.items() if k in accepted} | section.arguments
    )


def build_part[T](section: Section, base: type[T], **context: Any) -> T:
    """It warns of a setting that the class takes in **settings and does not pass on."""
    factory = create_factory(section, base, **context)
    with convert_validation_errors(section), record_checked_arguments() as consumed:
        part = factory()
    for constructor, parameters in _iterate_constructors(type(part)):
        for name in parameters.keys() & factory.keywords.keys() - consumed:
            if (
                hasattr(constructor, "is_checked")
                and factory.keywords[name] != parameters[name].default
            ):
                emit_warning(
                    f"{section.key + '.' if name in section else ''}{name} has no effect: "
                    f"{type(part).__name__} does not pass it on to its base class",
                    SettingWarning,
                )
        consumed |= parameters.keys()
    return part


@contextmanager
def convert_validation_errors(*owners: Mapping[str, Any] | None) -> Iterator[None]:
    """Raise the first as an `InputError`, under the name of the section that has the setting."""
    try:
        yield
    except ValidationError as error:
        first, sections = error.errors()[0], [s for s in owners if isinstance(s, Section)]
        key, reason = str(first["loc"][0]), first["msg"][0].lower() + first["msg"][1:]
        if first["type"].startswith("missing") and sections:
            raise InputError(f"{sections[0].key}.{key} is required") from error
        name = next((f"{section.key}.{key}" for section in sections if key in section), key)
        raise InputError(f"{name}={first['input']}: {reason}") from error


def _iterate_constructors(target: type) -> Iterator[tuple[Any, dict[str, inspect.Parameter]]]:
    """Each with its named parameters, up to the first that takes no **settings."""
    for constructor in (vars(c)["__init__"] for c in target.__mro__ if "__init__" in vars(c)):
        parameters = list(inspect.signature(constructor).parameters.values())[1:]
        yield constructor, {p.name: p for p in parameters if p.kind is not p.VAR_KEYWORD}
        if all(p.kind is not p.VAR_KEYWORD for p in parameters):
            return
