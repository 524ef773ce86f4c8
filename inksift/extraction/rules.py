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
    """
    A comparison that the values of fields should satisfy. `Rule.parse` makes one.

    ```python
    >>> rule = Rule.parse("total == net + tax")
    >>> rule.holds({"total": 119, "net": 100, "tax": 19})  # True
    >>> rule.holds({"total": 119, "net": 100})  # None
    >>> rule.solve("tax", {"total": 119, "net": 100})  # 19
    ```

    Args:
        text: The rule as it was written.
        names: The fields that it uses. A column of rows, as in `sum(items.amount)`, counts as the field `items`.
    """

    text: str
    names: tuple[str, ...]
    _tree: ast.expr

    @classmethod
    def parse(cls, text: str) -> "Rule":
        """
        Parse `text`, which may use fields, numbers, comparisons, `+ - * /`, `and`, `or`, `sum`, `abs` and `today`.

        Raises:
            ValueError: If it uses anything else, is not a comparison, or is longer than `MAX_RULE_CHARACTERS`.
        """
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

    @property
    def expression(self) -> str:
        """The rule in its usual spelling. For one of the `alternatives`, this is that part alone."""
        return ast.unparse(self._tree)

    def alternatives(self) -> list["Rule"]:
        """Return a rule for each operand of a top-level `or`, or only this rule if it has none."""
        is_either = isinstance(self._tree, ast.BoolOp) and isinstance(self._tree.op, ast.Or)
        return [self._of(self.text, each) for each in getattr(self._tree, "values", ())] if is_either else [self]

    def holds(self, values: Mapping[str, Any]) -> bool | None:
        """Return whether `values`, by field name, satisfy the rule, or `None` if a value is missing or unusable."""
        if len(sides := self.alternatives()) > 1:
            results = [each.holds(values) for each in sides]
            return True if any(results) else None if None in results else False
        try:
            return bool(_evaluate(self._tree, values))
        except (TypeError, ArithmeticError):
            return None

    @property
    def is_sum(self) -> bool:
        """Return whether the rule equates something with a calculation, which wrong values rarely meet by chance."""
        return any(isinstance(side, ast.BinOp | ast.Call) for side in self._sides())

    def addition(self) -> tuple[str, ...] | None:
        """Return the field names `(a, b, c)` if the rule or an alternative of it is `a == b + c`, or else `None`."""
        for sides in (each._sides() for each in self.alternatives()):
            match sorted(sides, key=lambda side: not isinstance(side, ast.Name)):
                case [ast.Name(total), ast.BinOp(ast.Name(first), ast.Add(), ast.Name(second))]:
                    return total, first, second
        return None

    def solve(self, name: str, values: Mapping[str, Any]) -> Any:
        """
        Compute the value of the field `name` from the other fields' `values`.

        Returns:
            The value if the field is `b` or `c` in `a == b + c`, or is equated with an arithmetic expression.
            Otherwise, or if a value that is needed is `None`, the result is `None`.
        """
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
        """Raise a `ValueError` unless every comparison can be evaluated on `samples`, an example of each field."""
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
