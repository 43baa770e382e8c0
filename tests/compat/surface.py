"""Prints a module's public names as JSON, each with its parameters if it is callable."""

import importlib
import inspect
import json


def parameters(function):
    return [
        {
            "name": each.name,
            "is_positional": each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD),
            "is_optional": each.default is not each.empty or "VAR" in each.kind.name,
        }
        for each in inspect.signature(function).parameters.values()
    ]


def is_from(thing, package):
    return str(getattr(thing, "__module__", "")).startswith(package)


def public_names(module, package):
    for name, thing in vars(module).items():
        if name.startswith("_") or not is_from(thing, package):
            continue
        yield name, thing
        for kind in getattr(thing, "__mro__", ()):
            for member in vars(kind) if is_from(kind, "barge") else ():
                if not member.startswith("_"):
                    yield f"{name}.{member}", getattr(thing, member)


def show(module, package):
    """Only what was defined in `package` counts; the rest is what the module imported."""
    found = {
        name: parameters(thing) if inspect.isfunction(thing) else []
        for name, thing in public_names(importlib.import_module(module), package)
    }
    print(json.dumps(found))
