"""The parser for model formulas such as `~ 1 + same('team') + inertia(scaling='std'):send('age')`.

A formula is translated to Python syntax and parsed with `ast`. It is never evaluated.
"""

import ast
import re

from remwatch.engine.errors import FormulaError, InputError, LimitExceededError
from remwatch.engine.model.term_arguments import build_factors
from remwatch.engine.model.terms import FormulaContext, Term

MAX_TERMS = 200
MAX_FORMULA_LENGTH = 10_000

# Characters that a formula acquires when it is copied from a paper or a web page
_ASCII_REPLACEMENTS = str.maketrans(
    {
        "\N{NO-BREAK SPACE}": " ",
        "\N{LEFT SINGLE QUOTATION MARK}": "'",
        "\N{RIGHT SINGLE QUOTATION MARK}": "'",
        "\N{LEFT DOUBLE QUOTATION MARK}": '"',
        "\N{RIGHT DOUBLE QUOTATION MARK}": '"',
        "\N{TILDE OPERATOR}": "~",
    }
)
_STRING_OR_COLON_PATTERN = re.compile(r"""(?P<string>'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")|:""")


def parse_formula(formula: str, context: FormulaContext | None = None) -> tuple[Term, ...]:
    """Parse `formula` into its distinct terms, resolving variables and defaults from `context`.

    As in R, `a:b` is the product of two terms, and `a*b` is `a + b + a:b`.

    Raises:
        FormulaError: The formula is invalid, or refers to something that `context` lacks.
        LimitExceededError: The formula has too many characters or terms.
    """
    if len(formula) > MAX_FORMULA_LENGTH:
        raise LimitExceededError(f"The model has {len(formula):,} characters; the limit is {MAX_FORMULA_LENGTH:,}.")
    try:
        tree = ast.parse(_translate_to_python(formula), mode="eval")
        return tuple(_expand_node(tree.body, context or FormulaContext()))
    except InputError:  # a subclass of ValueError, which must keep its own message
        raise
    except SyntaxError, ValueError, RecursionError, MemoryError:
        raise FormulaError(
            f"Cannot read the model {formula!r}. Join terms with +, as in \"inertia(scaling='std') + same('team')\"."
        ) from None


def _translate_to_python(formula: str) -> str:
    text = formula.translate(_ASCII_REPLACEMENTS)
    text = text.replace("remstats::", "").strip().removeprefix("~")
    # Outside strings, ":" becomes "**", which binds tighter than "*", as R's colon does.
    text = _STRING_OR_COLON_PATTERN.sub(lambda match: match["string"] or "**", text)
    return f"({text}\n)"  # the parentheses allow line breaks


def _expand_node(node: ast.expr, context: FormulaContext) -> list[Term]:
    """Return the distinct terms of the expression `node`."""
    match node:
        case ast.Constant(1):
            return []
        case ast.BinOp(left, ast.Add() | ast.Mult() | ast.Pow() as operator, right):
            terms = _apply_operator(operator, _expand_node(left, context), _expand_node(right, context))
        case ast.Call(ast.Name("offset"), [argument], []):
            terms = [Term(term.factors, offset=True) for term in _expand_node(argument, context)]
        case ast.Name(name) | ast.Call(ast.Name(name)):
            call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
            factors = build_factors(name, call, ast.unparse(node), context)
            terms = [Term((factor,)) for factor in factors]
        case _:
            raise FormulaError(
                f"A model is a sum of terms such as inertia(), but this one contains {ast.unparse(node)[:80]!r}. "
                "remwatch effects lists the terms, with their names in other programs."
            )
    terms_by_label = {term.label: term for term in terms}
    if len(terms_by_label) > MAX_TERMS:
        raise LimitExceededError(f"The model has at least {len(terms_by_label):,} terms; the limit is {MAX_TERMS}.")
    return list(terms_by_label.values())


def _apply_operator(operator: ast.operator, left_terms: list[Term], right_terms: list[Term]) -> list[Term]:
    main_effects = left_terms + right_terms
    if isinstance(operator, ast.Add):
        return main_effects
    if any(term.offset for term in main_effects):
        raise FormulaError("An offset cannot be part of an interaction. Write offset(a():b()).")
    interactions = [Term(left.factors + right.factors) for left in left_terms for right in right_terms]
    if isinstance(operator, ast.Pow):
        return interactions
    return main_effects + interactions
