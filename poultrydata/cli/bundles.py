"""Options that several commands share, and that reach each of them as one argument."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

Command = Callable[..., None]


def keyword(name: str, annotation: Any, default: object) -> inspect.Parameter:
    """One option of a bundle."""
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)


def bundled(
    command: Command,
    name: str,
    parameters: Sequence[inspect.Parameter],
    finish: Callable[[dict[str, Any]], object] = dict,
) -> Command:
    """`command` with `parameters` in place of its parameter `name`, which gets their values."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        given = {parameter.name: arguments.pop(parameter.name) for parameter in parameters}
        command(**arguments, **{name: finish(given)})

    signature = inspect.signature(command, eval_str=True)
    shown = [*(own for own in signature.parameters.values() if own.name != name), *parameters]
    run.__signature__ = signature.replace(parameters=shown)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in shown}
    return run
