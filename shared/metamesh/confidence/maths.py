"""Answers that are a number or a formula, however they are written."""

import ast
import math
import operator
import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

MAX_FORMULA = 120

_DRESS = re.compile(r"\\(?:left|right|displaystyle|[()\[\],;! ])|\\?\$|\*\*|\^\{?\\circ\}?|\\(?=%)")
_TEXT = re.compile(r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}")
_GROUP = r"\s?(?:\{((?:[^{}]|\{[^{}]*+\})*+)\}|(\d))"
_FRACTION = re.compile(rf"(?:(?<=(\d))|)\\[dt]?frac{_GROUP}{_GROUP}")
_VULGAR = re.compile("[¼-¾⅐-⅞]")
_SIMPLE = re.compile(r"-?[\d.]+")
_MIXED = re.compile(r"(\d+) (\d+/\d+)")
_THOUSANDS = re.compile(r"(?<![\d.,])\d{1,3}(?:,\d{3})+(?![\d,])")
_PLAIN = re.compile(r"-?(?:\d*\.(\d+)|\d+)")
_RATIO = re.compile(r"-?[\d.]+ ?/ ?-?[\d.]+|-?\d+ \d+/\d+")
_SYMBOLS = re.compile(r"\\[a-z]{2}|[\^√π]|sqrt\(")
_ALGEBRA = re.compile(r"(?=.*[a-z])[-( ]*(?:\d*[a-z]|\d+)(?:[) ]*[-+*/=][-( ]*(?:\d*[a-z]|\d+))+\)*")
_WORDS = re.compile(r"(?<![\\a-z])(?!sqrt)[a-z]{4}", re.IGNORECASE)
_SPELLINGS = {"\\sqrt": "√", "sqrt": "√", "\\pi": "π", "\\cdot": "*", "\\times": "*", "×": "*", "−": "-"}
_SINGLE = re.compile(r"\((√?[\w.]+)\)")
_OPERATORS: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
}


class Quantity(NamedTuple):
    """`places` is how many decimals it was written with, and None for a fraction or a formula."""

    value: float
    places: int | None
    percent: bool


def _as_ratio(fraction: re.Match[str]) -> str:
    top, bottom = (fraction[n] or fraction[n + 1] or "" for n in (2, 4))
    ratio = "/".join(part if _SIMPLE.fullmatch(part) else f"({part})" for part in (top, bottom))
    # After a digit, it is a mixed number.
    return f" {ratio}" if fraction[1] else ratio


def without_latex(text: str) -> str:
    """With fractions as `3/4`, and nothing that only sets the type."""
    if not text.isascii():
        text = _VULGAR.sub(
            lambda found: " " + unicodedata.normalize("NFKD", found[0]).replace("⁄", "/"), text
        )
    if "\\" not in text and "{,}" not in text:
        return text
    return _FRACTION.sub(_as_ratio, _TEXT.sub(r" \1", _DRESS.sub("", text.replace("{,}", ","))))


def formula(text: str) -> str | None:
    """One spelling of an answer that is symbols rather than words."""
    if len(text) > MAX_FORMULA or not (_SYMBOLS.search(text) or _ALGEBRA.fullmatch(text)):
        return None
    text = _DRESS.sub("", without_latex(text))
    if _WORDS.search(text) or not (_SYMBOLS.search(text) or "(" in text or _ALGEBRA.fullmatch(text)):
        return None
    return _SINGLE.sub(r"\1", "".join(_respelled(text).split()).rstrip("."))


def _respelled(text: str) -> str:
    for spelling, symbol in _SPELLINGS.items():
        text = text.replace(spelling, symbol)
    return text.replace("{", "(").replace("}", ")")


def read_quantity(text: str) -> Quantity | None:
    """The value of a text that is nothing but one. `1990-1995` and `3/4/2020` are not."""
    if len(text) > MAX_FORMULA:
        return None
    text = _DRESS.sub("", without_latex(text)).strip().removesuffix(".")
    text = _THOUSANDS.sub(lambda found: found[0].replace(",", ""), re.sub(r"^[a-z] ?= ?", "", text))
    percent, text = text.endswith("%"), _respelled(text.removesuffix("%").strip())
    if plain := _PLAIN.fullmatch(text):
        # A float cannot tell longer numbers apart.
        return Quantity(float(text), len(plain[1] or ""), percent) if len(text) <= 15 else None
    if not (_RATIO.fullmatch(text) or _SYMBOLS.search(text)) or re.search(r"[^-+*/^()√π\d. ]", text):
        return None
    text = re.sub(r"√ ?([\d.]+)", r"√(\1)", _MIXED.sub(r"(\1+\2)", text)).replace(" ", "")
    text = re.sub(r"(?<=[\d)π])(?=[√π(])", "*", text).replace("^", "**").replace("√", "sqrt")
    try:
        value = _evaluate(ast.parse(text.replace("π", f"({math.pi})"), mode="eval").body)
    except (SyntaxError, ValueError, ArithmeticError):
        return None
    return Quantity(value, None, percent) if math.isfinite(value) else None


def _evaluate(node: ast.expr) -> float:
    match node:
        case ast.Constant(value=int() | float() as value):
            return float(value)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_evaluate(operand)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_evaluate(left), _evaluate(right))
        case ast.Call(func=ast.Name(id="sqrt"), args=[argument]):
            return math.sqrt(_evaluate(argument))
    raise ValueError("not arithmetic")


def same_value(one: Quantity, other: Quantity) -> bool:
    """75% is both 0.75 and 75, as a task may ask for either. 0.67 is 2/3 rounded, but not 0.667 rounded."""
    if one.percent != other.percent:
        share, rest = (one, other) if one.percent else (other, one)
        places = None if share.places is None else share.places + 2
        if _equal(Quantity(share.value / 100, places, False), rest):
            return True
    return _equal(one, other)


def _equal(one: Quantity, other: Quantity) -> bool:
    if math.isclose(one.value, other.value, rel_tol=1e-15 if one.places == other.places == 0 else 1e-12):
        return True
    exact, written = (one, other) if one.places is None else (other, one)
    if exact.places is not None or not written.places or written.places < 2:
        return False
    # With one significant digit, 0.01 would pass for both 1/70 and 1/190.
    unit = 10.0**-written.places
    return abs(written.value) >= 10 * unit and abs(exact.value - written.value) <= 0.500001 * unit
