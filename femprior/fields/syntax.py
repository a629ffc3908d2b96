"""The grammar of formulas. Text becomes a tree; Python never evaluates it."""

import re
import unicodedata
from typing import NamedTuple, NoReturn

from femprior.errors import InputError

LONGEST = 20_000  # characters: a 50 × 50 matrix fits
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
RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹"
TOKEN = re.compile(
    rf"""(?P<number>(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][-+−]?[0-9]+)?j?)
    | (?P<raised>[⁺⁻]?[{RAISED}]+)
    | (?P<name>[^\W\d{RAISED}](?:[^\W{RAISED}]|[\u0300-\u036f])*|`[^`]+`|∞)
    | (?P<sign>\*\*|//|[<>=!]=|&&|\|\||[^\s\u200b\ufeff])""",
    re.VERBOSE,
)
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
# Loosest first. Unlike in Python, `x > 0 & y > 0` means what it says.
LEVELS = (("|",), ("&",), COMPARISONS, ("+", "-"), ("*", "/", "//", "%"), ("^",))
BINDING = {sign: level for level, signs in enumerate(LEVELS) for sign in signs}
PREFIXES = {"~": BINDING["<"], "-": BINDING["^"], "+": BINDING["^"], "√": BINDING["^"]}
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


class Token(NamedTuple):
    kind: str  # number, raised, name, sign or end
    text: str
    start: int
    end: int


class Node(NamedTuple):
    """A number, name, call, keyword, list, index, prefix, or chain of operations."""

    kind: str
    text: str
    parts: tuple["Node", ...] = ()
    source: str = ""  # as typed; kept for arguments and the entries of lists


def parse(text: str, what: str) -> Node:
    """The tree of a formula. `what` names the formula in messages."""
    if len(text) > LONGEST:
        raise InputError(
            f"The formula for {what} is too long: {len(text):,} characters, and the "
            f"limit is {LONGEST:,}. Give a Python function instead."
        )
    entries = _Parser(text, what).entries("")
    return entries[0] if len(entries) == 1 else Node("list", "", entries, text.strip())


def normal(name: str) -> str:
    """One spelling for names that look alike, such as x₁ and x1."""
    return unicodedata.normalize("NFKC", name)


def _token(match: re.Match[str]) -> Token:
    text = match.group()
    if text in SPELLINGS:
        return Token("sign", SPELLINGS[text], *match.span())
    if match.lastgroup != "sign":
        text = normal(text.strip("`")).replace("−", "-")
    return Token(match.lastgroup or "", text, *match.span())


class _Parser:
    """Precedence climbing."""

    def __init__(self, text: str, what: str) -> None:
        self.text = text
        self.what = what
        self.tokens = [
            *map(_token, TOKEN.finditer(text)),
            Token("end", "", len(text), len(text)),
        ]
        self.position = self.depth = 0

    @property
    def next(self) -> Token:
        return self.tokens[self.position]

    @property
    def sign(self) -> str | None:
        return self.next.text if self.next.kind in ("sign", "end") else None

    def take(self) -> Token:
        self.position += 1
        return self.tokens[self.position - 1]

    def entries(self, closer: str) -> tuple[Node, ...]:
        """Expressions between commas, up to and with the closing bracket."""
        entries = [self.entry()]
        while self.sign == ",":
            self.take()
            if self.sign != closer:
                entries.append(self.entry())
        if self.sign != closer:
            if self.next.kind in ("name", "number") or self.sign in ("(", "[", "√"):
                self.unexpected(
                    "An operator or a comma is missing: write 2*x, not 2x, and sin(x), "
                    "not sin x."
                )
            self.unexpected(
                f"Close the bracket with {closer}." if closer else "Remove it."
            )
        self.take()
        return tuple(entries)

    def entry(self) -> Node:
        keyword = ""
        if (
            self.depth
            and self.next.kind == "name"
            and self.tokens[self.position + 1].text == "="
        ):
            keyword = self.take().text
            self.take()
        start = self.next.start
        node = self.expression(0)._replace(
            source=self.text[start : self.tokens[self.position - 1].end]
        )
        return Node("keyword", keyword, (node,)) if keyword else node

    def expression(self, loosest: int) -> Node:
        self.descend()
        node = self.operand()
        while (level := BINDING.get(self.sign or "", -1)) >= loosest:
            signs = []
            parts = [node]
            while self.sign in LEVELS[level]:
                signs.append(self.take().text)
                parts.append(self.expression(level if signs[-1] == "^" else level + 1))
            node = Node("chain", " ".join(signs), tuple(parts))
        self.depth -= 1
        return node

    def operand(self) -> Node:
        if self.sign in PREFIXES:
            sign = self.take().text
            return Node("prefix", sign, (self.expression(PREFIXES[sign]),))
        node = self.atom()
        depth = self.depth
        while self.sign == "[" and node.kind != "number":
            self.take()
            self.descend()
            node = Node("index", "", (node, *self.entries("]")))
        self.depth = depth
        if self.next.kind == "raised":
            node = Node("chain", "^", (node, Node("number", self.take().text)))
        return node

    def atom(self) -> Node:
        if self.sign in ("(", "["):
            closer = ")" if self.take().text == "(" else "]"
            entries = self.entries(closer)
            return (
                entries[0]
                if closer == ")" and len(entries) == 1
                else Node("list", "", entries)
            )
        if self.next.kind not in ("number", "name"):
            self.unexpected("A number, a name or a bracket belongs there.")
        token = self.take()
        if token.kind == "name" and self.sign == "(":
            self.take()
            return Node("call", token.text, self.entries(")"))
        return Node(token.kind, token.text)

    def descend(self) -> None:
        self.depth += 1
        if self.depth > DEEPEST:
            raise InputError(
                f"The formula for {self.what} is nested too deeply: the limit is "
                f"{DEEPEST} levels. Simplify it, or give a Python function."
            )

    def unexpected(self, remedy: str) -> NoReturn:
        token = self.next
        if len(self.tokens) == 1:
            raise InputError(
                f"The formula for {self.what} is empty. Give one such as 1 + x^2."
            )
        found = (
            "ends too early"
            if token.kind == "end"
            else f"has an unexpected {token.text[:30]!r}"
        )
        near = self.text[max(token.start - 30, 0) : token.start + 30]
        raise InputError(
            f"The formula for {self.what} {found} at character {token.start + 1}, in "
            f"{near!r}. {ADVICE.get(token.text, remedy)}"
        )
