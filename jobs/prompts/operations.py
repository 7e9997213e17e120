"""The functions that a compiled template calls. Each checks its operands, and pays for its work before doing it."""

import operator
from contextlib import suppress
from typing import Any

from headrace.formats import jsontext
from headrace.formats.tables import cells
from headrace.formats.tables.columns import ABSENT, lookup
from headrace.formats.text import utf8_size
from headrace.jobs.prompts.values import Value

# minijinja charges one unit of fuel for an instruction, and one for this many bytes.
_BYTES_A_UNIT = 64
# A call, or a list's item, takes several instructions' time in Python.
_STEP = 4
_ORDERS = {"lt": operator.lt, "lteq": operator.le, "gt": operator.gt, "gteq": operator.ge}
_A_LIST = 'a list. To make a list of text, use a filter such as split(",")'


class OutOfFuel(Exception):
    """The row has done all the work that it may."""


class OutOfRoom(Exception):
    """The row's text has passed its limit."""


class Output:
    """A row's text, which is counted before it is joined, so that a prompt that is too long is never built."""

    def __init__(self, texts: list[str]) -> None:
        self._texts = [(text, utf8_size(text)) for text in texts]
        self.parts: list[str] = []
        self.room = 0

    def write_text(self, number: int) -> None:
        self._add(*self._texts[number])

    def write(self, operand: Any) -> None:
        text = _value(operand).text()
        self._add(text, utf8_size(text))

    def _add(self, text: str, size: int) -> None:
        self.room -= size
        if self.room < 0:
            raise OutOfRoom
        self.parts.append(text)


class Operations:
    """An operand is a `Value`, or a constant or a result of minijinja's. Each public method may raise BadRow."""

    def __init__(self) -> None:
        self.fuel = 0

    def _spend(self, fuel: int) -> None:
        self.fuel -= fuel
        if self.fuel < 0:
            raise OutOfFuel

    # Operands for minijinja's own operators and filters

    def value(self, operand: Any) -> Value:
        value = _value(operand)
        self._spend(_STEP + (len(operand) // _BYTES_A_UNIT if isinstance(operand, str) else 0))
        return value

    def truth(self, operand: Any) -> bool:
        return bool(self.value(operand))

    def text(self, operand: Any) -> str:
        return cells.encodable(self._text(self.value(operand)))

    def _text(self, value: Value) -> str:
        text = value.text()
        # Writing JSON is slower than copying text.
        self._spend(len(text) // (_BYTES_A_UNIT if text is value.held else _STEP))
        return text

    def number(self, operand: Any) -> int | float:
        value = self.value(operand)
        number = value.as_number()
        if number is None or abs(number) > 1e308:
            raise value.is_not("a number")
        return number

    def whole(self, operand: Any) -> int:
        number = self.number(operand)
        if number != int(number) or abs(number) >= 2**63:
            raise _value(operand).is_not("a whole number")
        return int(number)

    def scalar(self, operand: Any) -> str | int | float:
        held = _value(operand).held
        return self.text(operand) if isinstance(held, str | bool | list | dict) else self.number(operand)

    def texts(self, operand: Any) -> list[str]:
        return [self.text(item) for item in self._items(operand)]

    def numbers(self, operand: Any) -> list[int | float]:
        return [self.number(item) for item in self._items(operand)]

    def each(self, operand: Any, variables: int) -> list[Value] | list[list[Value]]:
        """A loop's items. With several variables, each item is a list that has a value for each."""
        items = self._items(operand)
        if variables == 1:
            return items
        for item in items:
            if not isinstance(item.held, list) or len(item.held) != variables:
                raise item.is_not(f"a list of {variables}. For an object's keys and values, use the filter items")
        return [self._items(item) for item in items]

    # Conditions

    def default(self, operand: Any, otherwise: Any, for_any_false: Any) -> Value:
        value = self.value(operand)
        is_empty = value.is_null or value.held == "" or (self.truth(for_any_false) and not value)
        return self.value(otherwise) if is_empty else value

    def is_defined(self, operand: Any) -> bool:
        return self.value(operand).held is not ABSENT

    def compare(self, left: Any, relation: str, right: Any, *further: Any) -> bool:
        first, second = self.value(left), self.value(right)
        if relation in _ORDERS:
            holds = bool(_ORDERS[relation](*self._keys([first, second])))
        elif relation in ("eq", "ne"):
            holds = self._equal(first, second) == (relation == "eq")
        else:
            holds = self._contains(second, first) == (relation == "in")
        return holds and (not further or self.compare(second, *further))

    def _equal(self, first: Value, second: Value) -> bool:
        if first.is_null or second.is_null:
            return first.is_null and second.is_null
        kinds = {type(first.held), type(second.held)}
        if kinds <= {str, list, dict}:
            return self._text(first) == self._text(second) or (str not in kinds and first.held == second.held)
        if kinds == {str, bool}:
            return first.as_boolean() == second.as_boolean()
        return first.as_number() is not None and first.as_number() == second.as_number()

    def _contains(self, whole: Value, part: Value) -> bool:
        if isinstance(whole.held, str):
            return not part.is_null and self._text(part) in self._text(whole)
        return any(self._equal(item, part) for item in self._items(whole))

    def _keys(self, values: list[Value]) -> list[Any]:
        """Values are in the order of numbers, unless all are text and some of that is no number."""
        if all(isinstance(each.held, str) for each in values) and any(each.as_number() is None for each in values):
            return [self._text(each) for each in values]
        return [self.number(each) for each in values]

    # Lists and objects

    def sequence(self, operand: Any) -> Value:
        """Text as it is, and anything else as a list."""
        value = self.value(operand)
        return value if isinstance(value.held, str) else Value(self._list(value), value.name)

    def _list(self, value: Value) -> list[Any]:
        """A null and an empty cell have no items. CSV has no lists, so a cell may hold one as JSON."""
        held = value.held
        if value.is_null or held == "":
            return []
        if isinstance(held, dict):
            self._spend(len(held))
            return list(held)
        if isinstance(held, str) and held.startswith("["):
            self._spend(len(held))
            with suppress(ValueError):
                held = jsontext.parse(cells.encodable(held).encode())
        if not isinstance(held, list):
            raise value.is_not(_A_LIST)
        return held

    def _items(self, operand: Any) -> list[Value]:
        value = self.value(operand)
        items = self._list(value)
        self._spend(len(items) * _STEP)
        return [Value(item, _inside(value, at)) for at, item in enumerate(items)]

    def item(self, operand: Any, key: Any) -> Value:
        value, step = self.value(operand), self.value(key)
        found = ABSENT
        if isinstance(value.held, dict):
            name = self._text(step)
            if name not in value.held:
                # Loose matching reads every key, once for each step of a path.
                self._spend((len(value.held) * _STEP + sum(map(len, value.held)) + len(name)) * (1 + name.count(".")))
            found = lookup(value.held, name, {})
        elif isinstance(value.held, list | str) and step.as_number() is not None:
            with suppress(IndexError):
                found = value.held[self.whole(step)]
        return Value(found, _inside(value, step.text()[:80]))

    def part(self, operand: Any, *bounds: Any) -> Value:
        held = self.sequence(operand).held if not _value(operand).is_null else self.text(operand)
        start, stop, step = (None if bound is None else self.whole(bound) for bound in bounds)
        size = len(range(len(held))[start:stop:step])
        self._spend(size // _BYTES_A_UNIT if isinstance(held, str) else size)
        return Value(held[start:stop:step])

    def length(self, operand: Any) -> int:
        return len(self.sequence(operand).held)

    def single(self, operand: Any) -> Value:
        """An item of a written list. Lists of lists could double in size with each `set`."""
        value = self.value(operand)
        if isinstance(value.held, list | dict):
            raise value.is_not("text or a number, as an item in [ ] must be")
        self._spend(len(value.held) // _BYTES_A_UNIT if isinstance(value.held, str) else 0)
        return value

    def listed(self, items: list[Value]) -> Value:
        return _gathered(items)

    def count(self, *bounds: Any) -> Value:
        numbers = range(*map(self.whole, bounds))
        self._spend(len(numbers))
        return Value(list(numbers))

    def split(self, operand: Any, separator: Any) -> Value:
        text = self._text(self.value(operand))
        between = None if separator is None else self.text(separator)
        parts = text.split(between, self.fuel // _STEP) if text else []
        self._spend(len(parts) * _STEP)
        return Value(parts)

    def pairs(self, operand: Any) -> Value:
        value = self.value(operand)
        if not (isinstance(value.held, dict) or value.is_null):
            raise value.is_not("an object")
        return Value([[key.held, value.held[key.held]] for key in self._items(value)], value.name)

    def fields(self, operand: Any, key: Any) -> Value:
        name = self.value(key)
        return _gathered([self.item(item, name) for item in self._items(operand)], _value(operand).name)

    def ordered(self, operand: Any, reverse: Any) -> Value:
        items = self._items(operand)
        keys = [key.casefold() if isinstance(key, str) else key for key in self._keys(items)]
        order = sorted(range(len(items)), key=keys.__getitem__, reverse=self.truth(reverse))
        return _gathered([items[at] for at in order])

    def unique(self, operand: Any) -> Value:
        return _gathered(list({self._text(item): item for item in self._items(operand)}.values()))

    def json(self, operand: Any) -> str:
        """A null is written as JSON writes it."""
        value = self.value(operand)
        if value.is_null:
            return "null"
        text = self.text(value)
        if not isinstance(value.held, str):
            return text
        self._spend(len(text) // _STEP)
        return cells.as_json(text).decode()


def _value(operand: Any) -> Value:
    return operand if isinstance(operand, Value) else Value(operand)


def _inside(value: Value, step: object) -> str | None:
    return value.name and f"{value.name:.200}.{step}"


def _gathered(items: list[Value], name: str | None = None) -> Value:
    return Value([None if item.is_null else item.held for item in items], name)
