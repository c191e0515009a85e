import itertools
import warnings

import numpy as np
import pytest
from scipy import stats

import hyperspace_jax as hx
from hyperspace_jax.data import constraints, given_pairs
from hyperspace_jax.data.pairs import Pairs

HEADER = "first,second,linked\n"
CLEAN = [[0, 1, 1], [2, 3, 0], [4, 1, 0]]


@pytest.fixture
def read(tmp_path):
    def read(text, ids=None, encoding="utf-8", fraction=0):
        (tmp_path / "pairs.csv").write_text(text, encoding)
        given, ids = given_pairs.read(tmp_path / "pairs.csv"), ids and np.array(ids)
        return constraints.from_given(given, 5, ids, validation_fraction=fraction, seed=0)

    return read


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (HEADER + "0,1,1\n2,3,0\n4,1,0\n", "utf-8"),
        (HEADER + "0.0,1.0,1.0\n2.0,3.0,0.0\n4.0,1.0,0.0\n", "utf-8-sig"),
        ("Round 1\n\nLinked; First ;Second;note\nYes;0;1;\n\nNO;2;3;hm\nno; 4;1;\n", "utf-16"),
        ("\tfirst\tsecond\tlinked\n0\t0\t1\tsame\n1\t2\t3\tDifferent\n2\t4\t1\tFALSE\n", "cp1252"),
        (HEADER + "".join("{:.18e},{:.18e},{:.18e}\n".format(*pair) for pair in CLEAN), "utf-8"),
        (HEADER + "0,1,must-link\n2,3,cannot_link\n4,1,Cannot Link\n", "utf-8"),
    ],
)
def test_pair_files_as_people_save_them_give_the_clean_result(read, text, encoding):
    assert read(text, encoding=encoding).train.table().tolist() == CLEAN


def test_pairs_name_ids_where_the_data_has_them(read):
    text = HEADER + "NA,007,1\n7,猫,0\n=1+1,007,0\n"
    assert read(text, ["NA", "007", "7", "猫", "=1+1"]).train.table().tolist() == CLEAN
    text = HEADER + "4,3.0,1\n2,1,0\n0,3,0\n"
    assert read(text, [4, 3, 2, 1, 0]).train.table().tolist() == CLEAN


@pytest.mark.parametrize(
    ("text", "ids", "message"),
    [
        ("", None, "pairs.csv: no header .* The file is empty"),
        (HEADER, None, "pairs.csv has a header and no rows"),
        (HEADER + "0,1,1\n2,5,0\n", None, 'line 3: there is no example "5".* 0 to 4'),
        (HEADER + "0,-1,1\n", None, 'line 2: there is no example "-1"'),
        (HEADER + "0,1.5,1\n", None, 'line 2: there is no example "1.5"'),
        (HEADER + "0,1.000,1\n", None, 'line 2: there is no example "1.000"'),
        (HEADER + "0,,1\n", None, "line 2: one of the two examples is blank"),
        (HEADER + "0,1,-1\n", None, 'line 2: "linked" is "-1"'),
        (HEADER + "0,1,0.5\n", None, 'line 2: "linked" is "0.5"'),
        (HEADER + "0,1,1\n2,2,0\n", None, "there is no unlinked pair"),
        (HEADER + "0,1,0\n", None, "there is no linked pair"),
        (HEADER + "0,1,\n", None, "there is no pair"),
        (HEADER + "0,1,1\n", list("abcde"), 'line 2: no training example has the id "0"'),
        (HEADER + "a,b,1\n", list("abcda"), 'line 2: 2 examples of the data have the id "a"'),
    ],
)
def test_bad_pairs_get_one_message_with_their_line(read, text, ids, message):
    with pytest.raises(hx.UserError, match=message):
        read(text, ids)


def test_repeated_self_and_unsure_pairs_are_counted_and_reported(read):
    text = HEADER + "0,1,1\n1,0,1\n3,3,1\n2,3,0\n0,4,unsure\n0,2,\n4,1,0\n0,1,1\n"
    expected = r"2 with no verdict.*1 of an example.*2 that .*line 3, line 9"
    with pytest.warns(UserWarning, match=expected):
        found = read(text)
    assert found.train.table().tolist() == CLEAN
    assert found.counts == {"unsure": 2, "self": 1, "repeated": 2, "contradictions": 0}


def test_a_contradiction_is_reported_with_its_lines_and_kept(read):
    with pytest.warns(
        UserWarning, match="line 4 parts 0 and 2, which are joined by line 2, line 3"
    ):
        found = read(HEADER + "0,1,1\n1,2,1\n0,2,0\n3,4,0\n")
    assert len(found.train) == 4 and found.counts["contradictions"] == 1


@pytest.mark.parametrize("seed", range(5))
def test_contradictions_are_those_of_the_transitive_closure_with_shortest_chains(seed):
    random = np.random.default_rng(seed)
    table = hx.clustering.sample_pairs(np.zeros(25, int), 70, seed=seed)
    pairs = Pairs(table[:, :2], random.uniform(size=70) < 0.35)
    hops = np.where(np.eye(25), 0, np.inf)
    for a, b in pairs.rows[pairs.linked]:
        hops[a, b] = hops[b, a] = 1
    for via in range(25):
        hops = np.minimum(hops, hops[:, [via]] + hops[[via]])
    lengths = hops[*pairs.rows.T]
    chains = constraints.contradictions(pairs)
    expected = {at: lengths[at] for at in range(70) if not pairs.linked[at] and lengths[at] < 99}
    assert expected and {at: len(chain) for at, chain in chains.items()} == expected
    for at, chain in chains.items():
        assert pairs.linked[chain].all()
        assert not (np.bincount(pairs.rows[[at, *chain]].ravel()) % 2).any()  # A closed loop.


def test_held_out_pairs_are_not_trained_on_even_if_they_were_given_twice():
    table = hx.clustering.sample_pairs(np.arange(40) % 4, 200)
    given = given_pairs.from_table(np.concatenate([table, table[:, [1, 0, 2]]]))
    with warnings.catch_warnings(action="ignore"):
        found = constraints.from_given(given, 40, None, validation_fraction=0.1, seed=0)
    train, held = (
        {frozenset(p) for p in part.rows.tolist()} for part in (found.train, found.held_out)
    )
    assert (len(train), len(held), train & held) == (180, 20, set())
    assert found.held_out.has_both_kinds


def test_balanced_pairs_are_distinct_true_and_uniform():
    labels, counts = (
        np.array(list("aabbbcc")),
        dict.fromkeys(itertools.combinations(range(7), 2), 0),
    )
    for seed in range(300):
        first, second, linked = hx.clustering.sample_pairs(labels, 8, seed=seed).T
        assert ((labels[first] == labels[second]) == linked).all()
        drawn = set(zip(first, second, strict=True))
        assert len(drawn) == 8
        for pair in drawn:
            counts[pair] += 1
    assert stats.chisquare(list(counts.values())).pvalue > 0.01


def test_imbalanced_pairs_add_unlinked_ones_at_one_class_and_flips_are_exact():
    labels = np.arange(200) % 5
    plain = hx.clustering.sample_pairs(labels, 400, seed=3)
    grown = hx.clustering.sample_pairs(labels, 400, extra_unlinked=3600, seed=3)
    assert (grown[:400] == plain).all() and not grown[400:, 2].any()
    assert len(np.unique(grown[:, :2], axis=0)) == 4000
    assert np.bincount(labels[grown[400:, :2]].ravel()).max() == 3600
    flipped = hx.clustering.sample_pairs(labels, 400, flip_fraction=0.05, seed=3)
    assert (flipped != plain).sum(axis=0).tolist() == [0, 0, 20]


def test_more_pairs_than_exist_are_refused():
    with pytest.raises(hx.UserError, match="from 1 to 6, for 4 examples"):
        hx.clustering.sample_pairs([0, 0, 1, 1], 7)
    with pytest.raises(hx.UserError, match="from 0 to 0, the pairs left"):
        hx.clustering.sample_pairs([0, 0, 1, 1], 6, extra_unlinked=1)
