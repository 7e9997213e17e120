"""Translates Jinja's expressions into minijinja source whose every operand is checked.

Left alone, minijinja prints a null as "None", finds any text greater than any number, rounds a decimal, and lets a
template call a cell's Python methods. It does not give out its syntax tree, so jinja2 parses, and only the nodes
that are named here get through. The functions that the source calls are the methods of `Operations`.
"""

import json
import re
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from jinja2 import Environment, TemplateSyntaxError, nodes
from jinja2.parser import Parser

from headrace.formats.tables.cells import encodable
from headrace.jobs.prompts.syntax import has_code, quote_column


class Mistake(Exception):
    """What is wrong with a tag or an expression, in whole sentences."""


class _Filter(NamedTuple):
    """`source` has a `{}` for the value, and one for each parameter. A parameter whose default is None is needed."""

    source: str
    parameters: dict[str, str | None] = {}


_FILTERS = {
    "abs": _Filter("number({})|abs"),
    "capitalize": _Filter("text({})|capitalize"),
    "default": _Filter("default({}, {}, {})", {"default_value": '""', "boolean": "false"}),
    "first": _Filter("item(sequence({}), 0)"),
    "float": _Filter("number({})|float"),
    "format": _Filter("text({})|format({})"),
    "indent": _Filter("text({})|indent(whole({}), truth({}))", {"width": "4", "first": "false"}),
    "int": _Filter("whole(number({})|int)"),
    "items": _Filter("pairs({})"),
    "join": _Filter("texts({})|join(text({}))", {"d": '""'}),
    "last": _Filter("item(sequence({}), -1)"),
    "length": _Filter("length({})"),
    "lower": _Filter("text({})|lower"),
    "map": _Filter("fields({}, {})", {"attribute": None}),
    "max": _Filter("item(ordered({}, false), -1)"),
    "min": _Filter("item(ordered({}, false), 0)"),
    "replace": _Filter("text({})|replace(text({}), text({}))", {"old": None, "new": None}),
    "reverse": _Filter("part({}, none, none, -1)"),
    "round": _Filter("number({})|round(whole({}))", {"precision": "0"}),
    "sort": _Filter("ordered({}, {})", {"reverse": "false"}),
    "split": _Filter("split({}, {})", {"separator": "none"}),
    "string": _Filter("text({})"),
    "sum": _Filter("numbers({})|sum"),
    "title": _Filter("text({})|title"),
    "tojson": _Filter("json({})"),
    "trim": _Filter("text({})|trim"),
    "truncate": _Filter(
        "text({})|truncate(length=whole({}), killwords=truth({}), end=text({}), leeway=0)",
        {"length": "255", "killwords": "false", "end": '"..."'},
    ),
    "unique": _Filter("unique({})"),
    "upper": _Filter("text({})|upper"),
}
_TESTS = {
    "defined": _Filter("is_defined({})"),
    "divisibleby": _Filter("whole({}) % whole({}) == 0", {"num": None}),
    "endingwith": _Filter("text({}) is endingwith(text({}))", {"suffix": None}),
    "even": _Filter("whole({}) is even"),
    "none": _Filter('compare({}, "eq", none)'),
    "odd": _Filter("whole({}) is odd"),
    "startingwith": _Filter("text({}) is startingwith(text({}))", {"prefix": None}),
    "undefined": _Filter("not is_defined({})"),
}
_LOOP_FIELDS = ("index", "index0", "revindex", "revindex0", "first", "last", "length")
_NAME = re.compile(r"(?<![\w.])(?:loop(?=\.)|(?!loop\b)\w+)")
_NAMES_HINT = 'A column whose name is not one word is written as column("Ticket text").'

_jinja = Environment()


class Translator:
    """Follows the variables of one template. Its methods raise Mistake."""

    def __init__(self) -> None:
        # The number of each column's variable in the source.
        self.cells: dict[str, int] = {}
        # Each use of a column, in order. The caller empties it.
        self.uses: list[str] = []
        self._variables: ChainMap[str, str] = ChainMap()

    @property
    def is_in_loop(self) -> bool:
        return "loop" in self._variables

    def is_variable(self, text: str) -> bool:
        """Whether the text is a variable or a path into one. `loop` alone would print nothing useful."""
        return text != "loop" and text.partition(".")[0] in self._variables

    def has_variable(self, text: str) -> bool:
        return any(name in self._variables for name in _NAME.findall(text))

    def cell(self, name: str) -> str:
        self.uses.append(name)
        return f"cell{self.cells.setdefault(name, len(self.cells))}"

    def placeholder(self, text: str) -> str:
        """What comes before the first filter is a column's name, if it would be one without the filter."""
        head, bar, filters = text.partition("|")
        if bar and head and not has_code(head) and not self.has_variable(head):
            text = f"{quote_column(head.strip())}|{filters}"
        cells, uses = len(self.cells), len(self.uses)
        try:
            with _parsing(text) as parser:
                return self._source(parser.parse_expression())
        except Mistake:
            del self.uses[uses:]
            while len(self.cells) > cells:
                self.cells.popitem()
            raise

    def condition(self, text: str) -> str:
        with _parsing(text) as parser:
            return self._truth(parser.parse_expression())

    def assignment(self, text: str) -> str:
        with _parsing(text) as parser:
            target = parser.parse_assign_target(name_only=True)
            parser.stream.expect("assign")
            value = self._source(parser.parse_expression())
            return f"set {self._bind(target)} = {value}"

    def open_loop(self, text: str) -> str:
        with _parsing(text) as parser:
            target = parser.parse_assign_target(extra_end_rules=("name:in",))
            parser.stream.expect("name:in")
            items = self._source(parser.parse_expression(with_condexpr=False))
            self._variables = self._variables.new_child()
            targets = target.items if isinstance(target, nodes.Tuple) else [target]
            bound = ", ".join(map(self._bind, targets))
            line = f"for {bound} in each({items}, {len(targets)})"
            if parser.stream.skip_if("name:if"):
                line += f" if {self._truth(parser.parse_expression())}"
            self._variables["loop"] = "loop"
            return line

    def close_loop(self) -> None:
        self._variables = self._variables.parents

    def _bind(self, target: nodes.Node) -> str:
        if not isinstance(target, nodes.Name) or target.name == "loop":
            raise Mistake("A variable needs a name of one word, other than loop.")
        # In hexadecimal, no name can hide a function that the source calls.
        self._variables[target.name] = f"variable{target.name.encode().hex()}"
        return self._variables[target.name]

    def _truth(self, node: nodes.Node) -> str:
        return f"truth({self._source(node)})"

    def _source(self, node: nodes.Node | None) -> str:
        if node is None:
            return "none"
        if (name := self._column(node)) is not None:
            return self.cell(name)
        match node:
            case nodes.Const(value=None):
                return "none"
            case nodes.Const(value=value):
                return json.dumps(encodable(value) if isinstance(value, str) else value)
            case nodes.Name(name=name):
                return self._variables[name]
            case nodes.Getattr(node=nodes.Name(name="loop"), attr=field):
                if field not in _LOOP_FIELDS:
                    raise Mistake(f"loop has no {field}. It has {', '.join(_LOOP_FIELDS)}.")
                return f"loop.{field}"
            case nodes.Getattr():
                return f"item({self._source(node.node)}, {json.dumps(node.attr)})"
            case nodes.Getitem(arg=nodes.Slice() as part):
                return f"part({', '.join(map(self._source, [node.node, part.start, part.stop, part.step]))})"
            case nodes.Getitem():
                return f"item({self._source(node.node)}, {self._source(node.arg)})"
            case nodes.List() | nodes.Tuple():
                items = ", ".join(f"single({self._source(item)})" for item in node.items)
                return f"listed([{items}])"
            case nodes.Filter():
                return self._applied(node, _FILTERS, "filter")
            case nodes.Test():
                return self._applied(node, _TESTS, "test")
            case nodes.Call():
                return self._range(node)
        return self._operation(node)

    def _operation(self, node: nodes.Node) -> str:
        match node:
            case nodes.And() | nodes.Or():
                return f"(value({self._source(node.left)}) {node.operator} {self._source(node.right)})"
            case nodes.Not():
                return f"(not {self._truth(node.node)})"
            case nodes.CondExpr():
                otherwise = node.expr2 or nodes.Const("")
                return f"({self._source(node.expr1)} if {self._truth(node.test)} else {self._source(otherwise)})"
            case nodes.Compare(ops=[*steps]) if len(steps) <= 2:
                rest = [f'"{step.op}", {self._source(step.expr)}' for step in steps]
                return f"compare({self._source(node.expr)}, {', '.join(rest)})"
            case nodes.Concat():
                texts = ", ".join(f"text({self._source(each)})" for each in node.nodes)
                return f"([{texts}]|join)"
            case nodes.BinExpr():
                return f"(number({self._source(node.left)}) {node.operator} number({self._source(node.right)}))"
            case nodes.Neg():
                return f"(-number({self._source(node.node)}))"
        raise Mistake("A template cannot use this kind of expression.")

    def _column(self, node: nodes.Node) -> str | None:
        """The column or the path that a node names, as a placeholder would spell it."""
        match node:
            case nodes.Name(name=name):
                return None if self.is_variable(name) else name
            case nodes.Getattr(node=nodes.Name(name="loop")) if self.is_in_loop:
                return None
            case nodes.Getattr():
                head = self._column(node.node)
                return head and f"{head}.{node.attr}"
            case nodes.Call(node=nodes.Name(name="column"), args=[nodes.Const(value=str(name))], kwargs=[]):
                return name
        return None

    def _range(self, call: nodes.Call) -> str:
        match call:
            case nodes.Call(node=nodes.Name(name="range"), kwargs=[], dyn_args=None) if 1 <= len(call.args) <= 3:
                return f"count({', '.join(map(self._source, call.args))})"
        raise Mistake('The only functions are column("name") and range(…). In place of a method, use a filter.')

    def _applied(self, node: nodes.Filter | nodes.Test, known: dict[str, _Filter], kind: str) -> str:
        if node.name not in known:
            raise Mistake(f"There is no {kind} {node.name!r:.80}. The {kind}s are {', '.join(known)}.")
        source, parameters = known[node.name]
        value = self._source(node.node)
        if node.name == "format" and not node.kwargs:
            arguments = [", ".join(f"scalar({self._source(each)})" for each in node.args)]
        else:
            arguments = self._arguments(node, parameters)
        return f"({source.format(value, *arguments)})"

    def _arguments(self, node: nodes.Filter | nodes.Test, parameters: dict[str, str | None]) -> list[str]:
        given = {name: self._source(each) for name, each in zip(parameters, node.args, strict=False)}
        given |= {str(each.key): self._source(each.value) for each in node.kwargs if each.key in parameters}
        arguments = [each for each in (parameters | given).values() if each]
        is_each_taken = len(given) == len(node.args) + len(node.kwargs) and not (node.dyn_args or node.dyn_kwargs)
        if not is_each_taken or len(arguments) < len(parameters):
            raise Mistake(f"{node.name} takes {', '.join(parameters) or 'no such argument'}.")
        return arguments


@contextmanager
def _parsing(text: str) -> Iterator[Parser]:
    """A parser of `text`, which must be read to its end."""
    try:
        parser = Parser(_jinja, text, state="variable")
        yield parser
        if not parser.stream.eos:
            raise Mistake(f"It has an unexpected {parser.stream.current.value!r:.80}. {_NAMES_HINT}")
    except TemplateSyntaxError as error:
        cause = (error.message or "").replace("'end of template'", "end").rstrip(".")
        raise Mistake(f"It cannot be read: {cause:.200}.") from None
    except (RecursionError, ValueError, SyntaxError):
        raise Mistake("It nests too deeply, or has a number that cannot be read.") from None
