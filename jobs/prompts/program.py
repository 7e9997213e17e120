"""Runs a compiled template in minijinja, within a row's limits on work and size."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from minijinja import Environment, TemplateError

from headrace.base.errors import BadRow
from headrace.formats.checkpoints import checkpoint
from headrace.formats.tables import cells
from headrace.jobs.prompts.operations import Operations, OutOfFuel, OutOfRoom, Output
from headrace.jobs.prompts.syntax import Piece, Source
from headrace.jobs.prompts.values import Value

# Fuel grows with a row's cells, so a job's work stays in proportion to its input. minijinja charges for text before
# it allocates, at 64 bytes a unit, so the most fuel also bounds memory.
_LEAST_FUEL = 2**16
_MOST_FUEL = 2**21
_FUEL_A_BYTE = 16


class Program:
    """It renders one row at a time, so it is for one thread. Raises BadRequest."""

    def __init__(self, source: Source, lines: list[tuple[str, Piece]], texts: list[str], names: list[str]) -> None:
        self._source = source
        self._pieces = [piece for _, piece in lines]
        self._names = {f"cell{number}": name for number, name in enumerate(names)}
        self._output = Output(texts)
        self._operations = Operations()
        self._fuel = _LEAST_FUEL
        functions = _methods(self._output) | _methods(self._operations)
        self._environment = Environment(globals=functions, fuel=self._fuel, debug=False, pycompat=False)
        try:
            self._environment.add_template("", "".join(f"{{% {line}\n%}}" for line, _ in lines))
        except TemplateError as error:
            raise source.fault(self._piece(error), f"It cannot be read: {error.detail}.") from None

    def render(self, cell_of: Callable[[str], object], room: int) -> str | None:
        """A row's text, or None if that has more than `room` bytes. Raises BadRow."""
        checkpoint()  # A row may take a long time and write nothing.
        values = {variable: Value(cell_of(name), name) for variable, name in self._names.items()}
        fuel = _fuel_for([value.held for value in values.values()])
        if fuel != self._fuel:
            self._environment.fuel = self._fuel = fuel
        self._operations.fuel = fuel
        self._output.room = room
        try:
            self._environment.render_template("", **values)
            return "".join(self._output.parts)
        except OutOfRoom:
            return None
        except (OutOfFuel, OverflowError):
            raise self._too_much_work() from None
        except TemplateError as error:
            if error.kind == "OutOfFuel":
                raise self._too_much_work() from None
            raise self._failed(f", in {self._source.place(self._piece(error))}: {error.detail}") from None
        except ValueError as error:  # Such as a step of zero, or an empty separator.
            raise self._failed(f": {error}") from None
        finally:
            self._output.parts.clear()

    def _piece(self, error: TemplateError) -> Piece:
        return self._pieces[min(error.line or 1, len(self._pieces)) - 1]

    def _failed(self, cause: str) -> BadRow:
        param = self._source.param
        return BadRow(f"The {param} fails for this row{cause:.400}.", code="template_failed", param=param)

    def _too_much_work(self) -> BadRow:
        param = self._source.param
        message = f"The {param} takes too much work for this row. Use fewer loops, or build less text in filters."
        return BadRow(message, code="template_too_costly", param=param)


def _methods(holder: object) -> dict[str, Any]:
    return {name: getattr(holder, name) for name in vars(type(holder)) if not name.startswith("_")}


def _fuel_for(held: list[object]) -> int:
    """A power of two, so that rows seldom change minijinja's setting."""
    fuel = _LEAST_FUEL // 2 + 1
    for cell in held:
        if isinstance(cell, str):
            fuel += len(cell) * _FUEL_A_BYTE
        elif isinstance(cell, list | dict):
            with suppress(TypeError):  # Bytes that are not text have no JSON.
                fuel += len(cells.as_json(cell)) * _FUEL_A_BYTE
        if fuel >= _MOST_FUEL:
            return _MOST_FUEL
    return 1 << (fuel - 1).bit_length()
