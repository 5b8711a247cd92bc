import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from abstraction import Axis, Grid
from abstraction.building.numbering import StateNumbering
from abstraction.model.labels import Label
from abstraction.model.states import StateKind, decode_keys, encode_keys
from abstraction.simulation.metadata import EnvMetadata

GRID = Grid([Axis("x", 0, 1, 10)])
SOURCE = EnvMetadata("Table", {}, ("x",), ("",), ("stay",), "float64", None)


def test_keys_have_the_values_of_saved_files():
    kinds = list(StateKind)
    keys = encode_keys(GRID, kinds, 7)
    assert keys.tolist() == [10, 11, 12, 13, 14, 22, 7]
    assert [array.tolist() for array in decode_keys(GRID, keys)] == [kinds, [-1] * 5 + [7, 7]]


@given(st.integers(0, 2**32), st.sampled_from([1, 3, 9, 70]), st.booleans())
def test_numbering_and_lookup_match_a_dictionary(seed, label_count, is_complete):
    generator = np.random.default_rng(seed)
    label_sets = generator.random((5, label_count)) < 0.5
    cell_values = label_sets[generator.integers(5, size=10)] if is_complete else None
    numbering = StateNumbering(GRID, label_count, cell_values)
    keys = generator.integers(14, size=60)
    values = label_sets[generator.integers(5, size=60)]
    indices = np.r_[numbering.add(keys[:30], values[:30]), numbering.add(keys[30:], values[30:])]
    labels = {f"label{i}": Label() for i in range(label_count)}
    space = numbering.create_space(SOURCE, None, labels)

    states = [(key, *row) for key, row in zip(space.keys, space.label_values, strict=True)]
    expected = {state: index for index, state in enumerate(states)}
    assert len(expected) == len(space)
    assert indices.tolist() == [expected[key, *row] for key, row in zip(keys, values, strict=True)]
    assert np.array_equal(space.select_by_labels(space.find(keys), values), indices)
    order = generator.permutation(len(space))
    assert np.array_equal(space.find_states(space.subset(order)), order)
    assert space.is_divided.tolist() == [np.sum(space.keys == key) > 1 for key in space.keys]
