"""The table of elementwise modes."""

import re

from . import _native

# The formulas are Rust source, in which a constant takes its vector type from an operand.
_RUST_SYNTAX = {
    r"\s+": " ",
    r"\w+\.constant\(([^()]*)\)": r"\1",
    r"\w+\.zero\(\)": "0",
    r"f64::INFINITY": "inf",
    r"V::select": "where",
}


class Modes(dict[str, int]):
    """A dict from each mode's name to its number of inputs, which prints each mode's formula."""

    formulas: dict[str, str]
    notes: dict[str, str]

    def __repr__(self) -> str:
        return "\n".join(map(self._format_row, self))

    def _format_row(self, name: str) -> str:
        row = f"{name}{self.formulas.get(name, '')}"
        return f"{row}  # {self.notes[name]}" if self.notes.get(name) else row


def modes() -> Modes:
    """Returns a dict from the name of each mode of `elementwise` to its number of inputs.

    Printing it shows each mode's formula. Its attributes `formulas` and `notes` are dicts by name
    too. A formula reads decoded values. In it, `or_zero(mask, x)` is `where(mask, x, 0)`, `!`
    negates a mask, `relu6(x)` is `clamp(x, 0, 6)`, and `hard_swish(x)` is `x * relu6(x + 3) / 6`.

    >>> modes()["QFUSE_ADD_RELU"]
    2
    >>> modes().formulas["QFUSE_ADD_RELU"]
    '(x, y) -> relu(x + y)'
    """
    rows = _native.list_modes()
    table = Modes((name, input_count) for name, input_count, _, _ in rows)
    table.formulas = {name: _simplify_formula(formula) for name, _, formula, _ in rows}
    table.notes = {name: notes for name, _, _, notes in rows}
    return table


def _simplify_formula(formula: str) -> str:
    for pattern, replacement in _RUST_SYNTAX.items():
        formula = re.sub(pattern, replacement, formula)
    return formula
