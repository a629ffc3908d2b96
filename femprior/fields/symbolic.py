"""SymPy's expressions and matrices as the text of a formula. SymPy is not imported."""

from typing import Any

from femprior.errors import InputError
from femprior.fields.operations import FUNCTIONS, SYNONYMS

# SymPy's classes that join any number of arguments with a sign.
SIGNS = {"Add": "+", "Mul": "*", "Pow": "^", "And": "&", "Or": "|", "Mod": "%"}
# Those whose name or meaning differs from that of a function in formulas.
TEMPLATES = {
    "BooleanTrue": "1",
    "BooleanFalse": "0",
    "Not": "(not {0})",
    "ITE": "where({0}, {1}, {2})",
    "Abs": "abs({0})",
    "Min": "min({all})",
    "Max": "max({all})",
    "Heaviside": "heaviside({0}, {1})",
    "ceiling": "ceil({0})",
    "re": "real({0})",
    "im": "imag({0})",
    "arg": "angle({0})",
    "sinc": "sinc({0}/pi)",
    "acot": "arctan(1/{0})",
    "loggamma": "gammaln({0})",
    "gamma": "(exp(gammaln({0}))*where({0} > 0, 1, sign(sin(pi*{0}))))",
    "factorial": "(exp(gammaln({0} + 1))*where({0} > -1, 1, sign(sin(pi*({0} + 1)))))",
    "besselj(0)": "j0({1})",
    "besselj(1)": "j1({1})",
    "besseli(0)": "i0({1})",
    "besseli(1)": "i1({1})",
}


def is_symbolic(spec: object) -> bool:
    """Whether this is an expression or a matrix of SymPy's, and not its `Lambda`."""
    return hasattr(spec, "free_symbols") and type(spec).__name__ != "Lambda"


def as_text(expression: Any, what: str) -> str:
    """The formula for an expression. A matrix of one column or row is a list."""
    if hasattr(expression, "as_explicit"):
        expression = expression.as_explicit()
    if hasattr(expression, "tolist"):
        entries = list(expression) if 1 in expression.shape else expression.tolist()
        return as_text(entries, what)
    if isinstance(expression, list):
        return f"[{', '.join(as_text(entry, what) for entry in expression)}]"
    name = type(expression).__name__
    if expression.is_Symbol:
        return f"`{expression.name}`"
    if expression.is_number and expression.is_finite:
        value = complex(expression)
        return f"({value if value.imag else value.real})"
    if expression.is_infinite and expression.is_extended_real:
        return "∞" if expression > 0 else "(-∞)"
    if name == "Piecewise":
        (value, condition), *others = expression.args
        if not condition.free_symbols:
            return as_text(value, what)
        test = as_text(condition, what)
        # Where no condition holds, the value is NaN.
        rest = as_text(expression.func(*others), what) if others else f"0/{test}"
        return f"where({test}, {as_text(value, what)}, {rest})"
    if name.startswith("bessel"):
        name += f"({expression.order})"
    sign = getattr(expression, "rel_op", SIGNS.get(name))
    if not (sign or name in TEMPLATES | FUNCTIONS | SYNONYMS):
        raise InputError(
            f"{what} holds SymPy's {name}, which formulas lack. Work it out with "
            ".doit(), or give a Python function, as from sympy.lambdify."
        )
    parts = [as_text(argument, what) for argument in expression.args]
    if sign:
        return f"({sign.join(parts)})"
    return TEMPLATES.get(name, name + "({all})").format(*parts, all=", ".join(parts))
