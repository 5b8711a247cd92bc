import pytest

from abstraction.logic.property import parse_property
from abstraction.logic.syntax import format_node

VARIABLES = ("x", "y", "R", "X")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('P=? [F "a" & F "b"]', 'P=? [F ("a" & (F "b"))]'),
        ('P=? [F "a" U "b" | "c"]', 'P=? [(F "a") U ("b" | "c")]'),
        ('Pmin=?[G "a" => X "b"] ; // comment', 'Pmin=? [G ("a" => (X "b"))]'),
        ('"name": P>=1/4 [F<3 "a"]', 'P>=0.25 [F<=2 "a"]'),
        ('P=? [F>3 F=2 "a" W<=2*3+1 1 > 2]', 'P=? [(F>=4 (F[2,2] "a")) W<=7 false]'),
        ("Rmax=? [C<=5]", 'R{"reward"}max=? [C<=5]'),
        ('R{"cost"}min=? [Cdiscount=0.9]', 'R{"cost"}min=? [Cdiscount=0.9]'),
        ("R>=-2 [S]", 'R{"reward"}>=-2.0 [LRA]'),
        ('"init" & S<0.5 ["a"]', '"init" & LRA<0.5 ["a"]'),
    ],
)
def test_precedence_and_bounds_are_those_of_prism(text, expected):
    assert format_node(parse_property(text, VARIABLES).formula) == expected


def test_maximal_subformulas_over_variables_become_labels():
    prop = parse_property('P=? [!(x>8 & y>8) U ("a" & x > 8 & (y > 8) & F R >= 70)]', VARIABLES)
    assert prop.labels == ("a",)
    assert [p.text for p in prop.predicates.values()] == ["x > 8 & y > 8", "R >= 70"]
    assert all(name.isidentifier() and name.isascii() for name in prop.predicates)
    assert set(prop.automaton.atoms) == {"a", *prop.predicates}


def test_variable_may_have_the_name_of_an_operator():
    prop = parse_property("R=? [F X > 1 & R < 2]", VARIABLES)
    assert [p.text for p in prop.predicates.values()] == ["X > 1 & R < 2"]
    prop = parse_property("P=? [X X > 1 U R < 2]", VARIABLES)
    assert [p.text for p in prop.predicates.values()] == ["X > 1", "R < 2"]


@pytest.mark.parametrize(
    ("operator", "direction"),
    [("P=?", None), ("Pmax=?", "max"), ("P>=0.5", "min"), ("P<0.5", "max"), ("Pmax>0.5", "max")],
)
def test_threshold_without_direction_is_for_the_worst_policy(operator, direction):
    assert parse_property(f'{operator} [F "a"]', VARIABLES).direction == direction


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('Pmax=? [F "goal"', "column 17: expected ']'"),
        ("Pmax=? [F goal]", "double quotes"),
        ("Pmax=? [F “goal”]", "double quotes"),
        ("", "such as Pmax"),
        ('Pmax [F "a"]', "expected =\\? or a threshold"),
        ('Pmax=? [F "goal"]; Pmin=? [F "goal"]', "one at a time"),
        ('P=? ["a" U "b" U "c"]', "not associative"),
        ('P>=2 [F "a"]', r"in \[0, 1\]"),
        ('P=? [F[3,2] "a"]', "is empty"),
        ('P=? [F<=x "a"]', "must be a finite number"),
        ('R{"time"}max=? [C<=3]', 'no reward "time".*"cost"'),
        ("Rmax=? [C<=-1]", "negative"),
        ("Rmax=? [C<=2.5]", "must be an integer"),
        ("Rmax=? [Cdiscount=1]", "between 0 and 1"),
        ("Rmax=? [I=3]", "instants"),
        ('Pmax=? [F{"cost"}<=3 "goal"]', "mean reward"),
        ('Pmax=? [F "goal" || F "end"]', "conditional"),
        ('multi(Pmax=? [F "goal"], Rmax=? [C])', "several objectives"),
        ('filter(min, Pmax=? [F "goal"], true)', "filter"),
        ("P=? [" + "X " * 3000 + '"a"]', "nested more than"),
    ],
    ids=lambda value: value[:30],
)
def test_malformed_property_is_refused_with_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_property(text, VARIABLES)


def test_property_must_be_text():
    with pytest.raises(TypeError, match="must be text"):
        parse_property(3, VARIABLES)
