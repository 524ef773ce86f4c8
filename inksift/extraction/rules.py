"""A schema's rules, such as `total == subtotal + tax`. They are sums and comparisons, never code."""

import ast
import contextlib
import datetime
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from simpleeval import SimpleEval

MAX_RULE_CHARACTERS = 300
_FUNCTIONS = {"sum": sum, "abs": abs}
_ALLOWED = (ast.BoolOp, ast.boolop, ast.Compare, ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.BinOp)
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.UnaryOp, ast.USub, ast.Name, ast.Load)


@dataclass(frozen=True)
class Rule:
    """`names` are the fields in it. A column of rows, as in `sum(items.amount)`, counts as its list's name."""

    text: str
    names: tuple[str, ...]
    _tree: ast.expr

    @classmethod
    def parse(cls, text: str) -> "Rule":
        if len(text) > MAX_RULE_CHARACTERS:
            raise ValueError(f"a rule is longer than the limit of {MAX_RULE_CHARACTERS} characters")
        try:
            tree = ast.parse(text.strip(), mode="eval").body
        except SyntaxError as error:
            raise ValueError(f"the rule {text!r} is not a comparison, such as total == subtotal + tax") from error
        if not isinstance(tree, ast.Compare | ast.BoolOp) or not all(map(_is_allowed, ast.walk(tree))):
            raise ValueError(f"the rule {text!r} may only compare fields, with + - * / and or sum() abs() and today")
        return cls._of(text, tree)

    @classmethod
    def _of(cls, text: str, tree: ast.expr) -> "Rule":
        found = (node.id for node in ast.walk(tree) if isinstance(node, ast.Name))
        return cls(text, tuple(name for name in dict.fromkeys(found) if name not in (*_FUNCTIONS, "today")), tree)

    def alternatives(self) -> list["Rule"]:
        """The sides of its `or`, or itself."""
        is_either = isinstance(self._tree, ast.BoolOp) and isinstance(self._tree.op, ast.Or)
        return [self._of(self.text, each) for each in getattr(self._tree, "values", ())] if is_either else [self]

    def holds(self, values: Mapping[str, Any]) -> bool | None:
        """`None` if that depends on a value that is missing."""
        if len(sides := self.alternatives()) > 1:
            results = [each.holds(values) for each in sides]
            return True if any(results) else None if None in results else False
        try:
            return bool(_evaluate(self._tree, values))
        except (TypeError, ArithmeticError):
            return None

    @property
    def is_sum(self) -> bool:
        """Whether it equates something with a calculation. Wrong values would hardly meet such a rule by chance."""
        return any(isinstance(side, ast.BinOp | ast.Call) for side in self._sides())

    def addition(self) -> tuple[str, ...] | None:
        """The fields `a`, `b` and `c`, if it or one of its alternatives is `a == b + c`."""
        for sides in (each._sides() for each in self.alternatives()):
            match sorted(sides, key=lambda side: not isinstance(side, ast.Name)):
                case [ast.Name(total), ast.BinOp(ast.Name(first), ast.Add(), ast.Name(second))]:
                    return total, first, second
        return None

    def solve(self, name: str, values: Mapping[str, Any]) -> Any:
        """What the other `values` make of the field `name`, if it is a part of an addition or alone on one side."""
        with contextlib.suppress(TypeError, ArithmeticError):
            if (names := self.addition()) and name in names[1:]:
                return values[names[0]] - values[names[2] if name == names[1] else names[1]]
            for one, other in itertools.permutations(self._sides()) if self._sides() else ():
                if isinstance(one, ast.Name) and one.id == name and isinstance(other, ast.BinOp):
                    return _evaluate(other, values)
        return None

    def _sides(self) -> tuple[ast.expr, ...]:
        match self._tree:
            case ast.Compare(left, [ast.Eq()], [right]):
                return left, right
        return ()

    def check_types(self, samples: Mapping[str, Any]) -> None:
        """Raises unless each comparison works on `samples`, a value of each field's type."""
        if unknown := [name for name in self.names if name not in samples]:
            raise ValueError(f"the rule {self.text!r} names {unknown[0]!r}, which is no field")
        try:
            for node in (node for node in ast.walk(self._tree) if isinstance(node, ast.Compare)):
                _evaluate(node, samples)
        except (TypeError, KeyError) as error:
            raise ValueError(f"the rule {self.text!r} does not fit the types or the columns of its fields") from error
        except ArithmeticError:
            pass


def _is_allowed(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Name) and node.func.id in _FUNCTIONS and len(node.args) == 1
    if isinstance(node, ast.Attribute):
        return isinstance(node.value, ast.Name)
    return (
        type(node.value) in (int, float)
        if isinstance(node, ast.Constant)
        else isinstance(node, _ALLOWED + _ARITHMETIC)
    )


def _evaluate(tree: ast.expr, values: Mapping[str, Any]) -> Any:
    known = {"today": datetime.date.today()} | dict(values)

    def value_of(node: ast.Name) -> Any:
        if (value := known.get(node.id)) is None:
            raise TypeError(node.id)
        return Decimal(value) if type(value) is int else value

    evaluator = SimpleEval(functions=_FUNCTIONS, names=value_of)
    # Amounts are exact, and Python will not add a float to one.
    evaluator.nodes[ast.Constant] = lambda node: Decimal(str(node.value))
    evaluator.nodes[ast.Attribute] = lambda node: [row[node.attr] for row in value_of(node.value)]
    return evaluator.eval("", previously_parsed=tree)
