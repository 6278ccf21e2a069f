"""The `raydent` command: arguments in, one call out."""

import functools
import inspect
import json
import signal
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Any

from cyclopts import App, CycloptsError, Parameter

from raydent import api
from raydent.errors import RaydentError, UsageError
from raydent.plain_text import lines_for_terminal

# On a command line a path is text: a Path would lose a slash of s3://.
_AS_TEXT: dict[Any, Any] = {api.Place: str, api.Place | None: str | None, str | float | None: str | None}

app = App(
    name="raydent",
    help="Tooth poses and implant positions for whole archives of dental scans.",
    version=lambda: version("raydent"),
    result_action="return_value",
)


def _register(function: Callable[..., Any], *, with_json: bool = False) -> None:
    """Make a command from a function's own signature and docstring, so that the two cannot drift apart."""

    @functools.wraps(function)
    def command(*arguments: Any, **options: Any) -> int:
        as_json = options.pop("json", False)
        summary = function(*arguments, **options)
        print(json.dumps(summary, indent=1) if as_json else lines_for_terminal(str(summary)))
        return 3 if getattr(summary, "failed", 0) else 0

    parameters = [
        _as_option(each)
        for each in inspect.signature(function).parameters.values()
        if each.kind is not each.VAR_KEYWORD
    ]
    command.__doc__ = (inspect.getdoc(function) or "").partition("\n\nExample:")[0]
    if with_json:
        parameters.append(
            _as_option(
                inspect.Parameter("json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=bool)
            )
        )
        command.__doc__ += "\n    json: Print every figure as JSON."
    vars(command).update(__signature__=inspect.Signature(parameters))
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    app.command(command)


def _as_option(parameter: inspect.Parameter) -> inspect.Parameter:
    """Return a parameter as the command line takes it."""
    kind = _AS_TEXT.get(parameter.annotation, parameter.annotation)
    if parameter.default is False or parameter.name in ("scan", "exclude"):
        kind = Annotated[kind, Parameter(negative=(), show_default=False)]
    if parameter.name == "axes":
        kind = Annotated[kind, Parameter(allow_leading_hyphen=True)]
    positional = parameter.kind is parameter.POSITIONAL_OR_KEYWORD
    return parameter.replace(
        annotation=kind, kind=parameter.POSITIONAL_ONLY if positional else parameter.kind
    )


for _function in (api.annotate, api.export, api.prepare, api.train, api.tune, api.phantoms):
    _register(_function)
_register(api.evaluate, with_json=True)


def run(arguments: list[str]) -> int:
    """Run a command. Returns 0 if it finished, 3 if some scans failed, 2 for a wrong call, and 1 for anything else."""
    try:
        command, bound, _ = app.parse_args(arguments, print_error=True, exit_on_error=False)
        return int(command(*bound.args, **bound.kwargs) or 0)
    except CycloptsError:
        return 2
    except (RaydentError, OSError) as error:
        print(lines_for_terminal(f"raydent: {error}"), file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        print("raydent: interrupted; the same command goes on from here", file=sys.stderr)
        return 1


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(run(sys.argv[1:]))
