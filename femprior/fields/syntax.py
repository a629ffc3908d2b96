"""The grammar of formulas. Text becomes postfix terms; Python never evaluates it."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from femprior.errors import InputError

# Levels of brackets, signs and powers. This is well within Python's recursion limit.
DEEPEST = 60

SPELLINGS = {
    **dict.fromkeys("−–‐‑", "-"),
    **dict.fromkeys("×·⋅∙∗", "*"),
    **dict.fromkeys("÷⁄∕", "/"),
    **{
        "**": "^",
        "≤": "<=",
        "≥": ">=",
        "≠": "!=",
        "&&": "&",
        "||": "|",
        "and": "&",
        "or": "|",
        "not": "~",
    },
}
SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
TOKEN = re.compile(
    rf"""(?P<number>(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][-+−]?[0-9]+)?j?)
    | (?P<superscript>[⁺⁻]?[{SUPERSCRIPTS}]+)
    | (?P<name>[^\W\d{SUPERSCRIPTS}](?:[^\W{SUPERSCRIPTS}]|[\u0300-\u036f])*|`[^`]+`|∞)
    | (?P<sign>\*\*|//|[<>=!]=|&&|\|\||[^\s\u200b\ufeff])""",
    re.VERBOSE,
)
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
# Loosest first. Unlike in Python, `x > 0 & y > 0` means what it says.
LEVELS = (("|",), ("&",), COMPARISONS, ("+", "-"), ("*", "/", "//", "%"), ("^",))
BINDING = {sign: level for level, signs in enumerate(LEVELS) for sign in signs}
# The function that each prefix stands for.
PREFIXES = {"~": "not", "-": "negative", "+": "identity", "√": "sqrt"}
ADVICE = {
    ".": "A formula has no attributes or modules: write sin(x), not np.sin(x).",
    "=": "Give only the right-hand side, or compare with ==.",
    "|": "Write abs(x) for |x|.",
    "if": "Write where(condition, a, b).",
    ";": "Write a matrix as [[a, b], [c, d]].",
    "@": "There is no matrix product: write out the entries.",
    **dict.fromkeys("{}", "Use round brackets."),
    **dict.fromkeys(
        [*"'\":", "for"], "A formula is arithmetic only, and cannot run code."
    ),
}


Value = TypeVar("Value")


class Token(NamedTuple):
    kind: str  # number, superscript, name, sign or end
    text: str
    start: int
    end: int


class Postfix(NamedTuple):
    """A term in postfix order, which takes the `operands` values before it.

    Its kind is number, name, call, operator, list, index or keyword. The operator of a
    chain of comparisons holds all their signs, with blanks between them.
    """

    kind: str
    text: str
    operands: int = 0
    source: str = ""  # of an argument or a list's entry that ends here, as typed


def parse(text: str, what: str) -> list[Postfix]:
    """The terms of a formula. `what` names the formula in messages."""
    parser = _Parser(text, what)
    parser.group("")
    return parser.terms


def evaluate(terms: Iterable[Postfix], apply: Callable[..., Value]) -> Value:
    """The value of a formula, if `apply(term, *operands)` gives that of each term."""
    stack: list[Value] = []
    for term in terms:
        start = len(stack) - term.operands
        stack[start:] = [apply(term, *stack[start:])]
    return stack[0]


def normalised(name: str) -> str:
    """One spelling for names that look alike, such as x₁ and x1."""
    return unicodedata.normalize("NFKC", name)


def _token(match: re.Match[str]) -> Token:
    text = match.group()
    if text in SPELLINGS:
        return Token("sign", SPELLINGS[text], *match.span())
    if match.lastgroup != "sign":
        text = normalised(text.strip("`")).replace("−", "-")
    return Token(match.lastgroup or "", text, *match.span())


class _Parser:
    """Precedence climbing. Each method adds the terms of what it reads."""

    def __init__(self, text: str, what: str) -> None:
        self.text = text
        self.what = what
        end = Token("end", "", len(text), len(text))
        self.tokens = [*map(_token, TOKEN.finditer(text)), end]
        self.position = self.depth = 0
        self.terms: list[Postfix] = []

    @property
    def next(self) -> Token:
        return self.tokens[self.position]

    @property
    def sign(self) -> str | None:
        return self.next.text if self.next.kind in ("sign", "end") else None

    def take(self) -> str:
        self.position += 1
        return self.tokens[self.position - 1].text

    def emit(self, kind: str, text: str, operands: int = 0) -> None:
        self.terms.append(Postfix(kind, text, operands))

    def group(self, closer: str) -> None:
        """What stands in brackets: a list, if they are square or hold commas."""
        count = self.entries(closer)
        if count > 1 or closer == "]":
            self.emit("list", "", count)

    def entries(self, closer: str) -> int:
        """Count the expressions between commas, up to and with the closing bracket."""
        self.entry()
        count = 1
        while self.sign == ",":
            self.take()
            if self.sign != closer:
                self.entry()
                count += 1
        if self.sign == closer:
            self.take()
            return count
        if self.next.kind in ("name", "number") or self.sign in ("(", "[", "√"):
            raise self.unexpected(
                "An operator or a comma is missing: write 2*x, not 2x, and sin(x), "
                "not sin x."
            )
        raise self.unexpected(
            f"Close the bracket with {closer}." if closer else "Remove it."
        )

    def entry(self) -> None:
        keyword = ""
        named = self.depth and self.next.kind == "name"
        if named and self.tokens[self.position + 1].text == "=":
            keyword = self.take()
            self.take()
        start = self.next.start
        self.expression(0)
        if keyword:
            self.emit("keyword", keyword, 1)
        source = self.text[start : self.tokens[self.position - 1].end]
        self.terms[-1] = self.terms[-1]._replace(source=source)

    def expression(self, loosest: int) -> None:
        depth = self.depth
        self.descend()
        self.operand()
        while (level := BINDING.get(self.sign or "", -1)) >= loosest:
            signs = [self.take()]
            self.expression(level if signs == ["^"] else level + 1)
            while signs[0] in COMPARISONS and self.sign in COMPARISONS:
                signs.append(self.take())
                self.expression(level + 1)
            self.emit("operator", " ".join(signs), len(signs) + 1)
        self.depth = depth

    def operand(self) -> None:
        if self.sign in PREFIXES:
            sign = self.take()
            self.expression(BINDING["<" if sign == "~" else "^"])
            self.emit("operator", PREFIXES[sign], 1)
            return
        self.atom()
        while self.sign == "[" and self.terms[-1].kind != "number":
            self.take()
            self.descend()
            self.emit("index", "", 1 + self.entries("]"))
        if self.next.kind == "superscript":
            self.emit("number", self.take())
            self.emit("operator", "^", 2)

    def atom(self) -> None:
        kind = self.next.kind
        if self.sign in ("(", "["):
            self.group(")" if self.take() == "(" else "]")
            return
        if kind not in ("number", "name"):
            raise self.unexpected("A number, a name or a bracket belongs there.")
        text = self.take()
        if kind == "name" and self.sign == "(":
            self.take()
            self.emit("call", text, self.entries(")"))
        else:
            self.emit(kind, text)

    def descend(self) -> None:
        self.depth += 1
        if self.depth > DEEPEST:
            raise InputError(
                f"The formula for {self.what} is nested too deeply: the limit is "
                f"{DEEPEST} levels. Simplify it, or give a Python function."
            )

    def unexpected(self, remedy: str) -> InputError:
        token = self.next
        if len(self.tokens) == 1:
            return InputError(
                f"The formula for {self.what} is empty. Give one such as 1 + x^2."
            )
        found = (
            "ends too early"
            if token.kind == "end"
            else f"has an unexpected {token.text[:30]!r}"
        )
        near = self.text[max(token.start - 30, 0) : token.start + 30]
        return InputError(
            f"The formula for {self.what} {found} at character {token.start + 1}, in "
            f"{near!r}. {ADVICE.get(token.text, remedy)}"
        )
