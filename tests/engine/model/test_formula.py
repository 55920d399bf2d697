"""Parsing, expansion and validation of model formulas."""

import pyarrow as pa
import pytest

from remwatch.connectors.sources.covariate_tables import read_actors
from remwatch.engine.data.durations import Memory
from remwatch.engine.data.interval_sets import WeeklySchedule
from remwatch.engine.data.population import Population
from remwatch.engine.errors import LimitExceededError, SettingsError
from remwatch.engine.model.formula import parse_formula
from remwatch.engine.model.specification import Model
from remwatch.engine.model.terms import FormulaContext

POPULATION = Population(read_actors(pa.table({"id": list("abc"), "z": [10, 9, 10], "team": ["y", "x", "a:b"]})))


def parse_terms(formula, **context):
    return parse_formula(formula, FormulaContext(POPULATION, **context))


def test_remstats_syntax_is_accepted():
    formula = (
        '~ 1 + remstats::send(variable = "z", attr_actors = info) +\n otp(scaling = "std", consider_type = F) + inertia'
    )
    factors = [factor for term in parse_terms(formula) for factor in term.factors]
    assert [(factor.effect.name, factor.variable, factor.scaling) for factor in factors] == [
        ("send", "z", "none"),
        ("transitivity", None, "std"),
        ("inertia", None, "none"),
    ]


@pytest.mark.parametrize(
    ("formula", "expanded"),
    [
        ("inertia()*send('z') + inertia()", "inertia() + send('z') + inertia():send('z')"),
        ("(inertia() + otp()):send('z')", "inertia():send('z') + otp():send('z')"),
        ("receive('team')", "receive('team', level='x') + receive('team', level='y')"),
        ("send(factor('z')):otp()", "send('z', level='10'):otp()"),
        ("send('team', level='a:b')", "send('team', level='a:b')"),
        ("offset(inertia(memory='decay:1h')) + otp", "offset(inertia(memory='decay:1h')) + otp"),
        ("weekday() + hour()", "weekday('Sat') + hour(10)"),
    ],
)
def test_formula_expands_to_distinct_terms(formula, expanded):
    hours = WeeklySchedule.parse("Fri-Sat 9-11", "UTC")
    assert Model(parse_terms(formula, hours=hours)).formula == expanded
    assert parse_terms(expanded) == parse_terms(formula, hours=hours)


def test_default_memory_applies_to_counts_without_memory_argument():
    terms = parse_terms(
        "inertia() + inertia(memory='full') + otp(memory='window:2m') + recency()", memory=Memory(half_life=5)
    )
    assert [term.factors[0].memory for term in terms] == [Memory(half_life=5), Memory(), Memory(window=120), Memory()]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("inertai()", "Did you mean 'inertia'"),
        ("recip", r"goldfish's name for reciprocity\(unique=TRUE\)"),
        ("NTDegRec", r"relevent's name for degree_receiver\(scaling='prop'\)"),
        ("inertia(scaling='sdt')", "Did you mean 'std'"),
        ("inertia(scale='std')", "Did you mean 'scaling'"),
        ("otp(scaling='prop')", "scaling='prop' is not supported for the effect 'transitivity'"),
        ("inertia(memory='decay')", "such as decay:6h"),
        ("inertia(consider_type=TRUE)", "a term per type"),
        ("same()", "needs a column"),
        ("same(team)", "text in quotes"),
        ("same('taem')", "Did you mean 'team'"),
        ("send('team', level='w')", "'team' has no level 'w'"),
        ("tie('friends')", "`dyads`"),
        ("hour(25)", "Cannot read hour"),
        ("weekday('S')", "neither days"),
        ("offset(otp()):inertia()", "offset cannot"),
        ("inertia() +", "Cannot read"),
        ("inertia() - 1", "sum of terms"),
        ("open('made-by-a-formula', 'w').close()", "sum of terms"),
        ("sp()", "needs undirected events"),
    ],
)
def test_invalid_formula_raises_with_explanation(formula, message):
    with pytest.raises(SettingsError, match=message):
        Model(parse_terms(formula))


@pytest.mark.parametrize(
    ("formula", "settings", "message"),
    [
        ("reciprocity()", {"network": "undirected"}, r"reciprocity\(\) needs directed events.*`undirected=True`"),
        ("otp()", {"network": "two-mode"}, "one-mode events.*`two_mode=True`"),
        ("inertia()", {"likelihood": "rate"}, "depends on the receiver"),
        ("inertia()", {"likelihood": "choice", "network": "undirected"}, "`likelihood='choice'` needs senders"),
        ("offset(inertia())", {"likelihood": "ordinal"}, "at least one term"),
    ],
)
def test_term_incompatible_with_model_settings_raises(formula, settings, message):
    with pytest.raises(SettingsError, match=message):
        Model(parse_terms(formula), **settings)


def test_too_many_terms_raise():
    with pytest.raises(LimitExceededError, match="the limit is 200"):
        parse_terms("hour():hour():hour():hour():hour():hour()")


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("inertia()", "Pairs repeat their past contacts."),
        ("inertia(memory='decay:1h')", "Pairs repeat their recent contacts."),
        ("reciprocity(memory='window:1h')", "Actors contact those who have contacted them."),
        ("send('team', level='x')", "Actors with the value 'x' of the attribute send more."),
        ("inertia():send('z')", "The effect of inertia() is larger where send('z') is."),
    ],
)
def test_term_meaning_reflects_arguments(formula, expected):
    (term,) = parse_terms(formula)
    assert term.meaning == expected


def test_typographic_characters_are_normalized():
    formula = "\u223c 1\xa0+ same(\u201cteam\u201d) + inertia(scaling = \u2018std\u2019)"
    assert parse_terms(formula) == parse_terms("same('team') + inertia(scaling='std')")
