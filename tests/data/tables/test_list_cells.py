import json
import random

import numpy as np
import pytest

from keras_lnl.data.tables.list_cells import parse_label_cell


@pytest.mark.parametrize(
    "convert", [list, tuple, set, np.array, json.dumps, lambda items: list(np.array(items))]
)
def test_printed_collections_round_trip(convert):
    rng = random.Random(0)
    names = ["sea", "sand dune", "it's", 'a "b"', "x, y", "np.str_('z')", "猫", "]", "a\\b", "7"]
    for _ in range(100):
        items = sorted(rng.sample(rng.choice([names, range(-1, 200)]), rng.randint(0, 10)))
        if convert is tuple and items and isinstance(items[0], int):
            continue
        assert sorted(parse_label_cell(str(convert(items)))) == sorted(map(str, items))


@pytest.mark.parametrize("name", ["(1, 2)", "(other)", "('a')", "[sea sky]", "{x}", "(0, 5]"])
def test_brackets_may_be_a_part_of_a_name(name):
    assert parse_label_cell(name) == (name,)
