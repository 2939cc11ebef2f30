import math

import numpy as np
import pytest
from support.metastable_chains import create_three_well_lattice

import markovdce as md


def test_committor_map_and_projection_show_its_values():
    chain = create_three_well_lattice(14, 6)
    committor = md.compute_committor(chain, {"x": md.Interval(-math.inf, -0.5)}, {"x": md.Interval(0.5, math.inf)})
    assert np.asarray(md.plot.committor(chain, committor).collections[0].get_array()) == pytest.approx(committor.T)
    stationary, (line,) = chain.stationary().to_numpy(), md.plot.committor(chain, committor, variables="y").lines
    assert line.get_ydata() == pytest.approx((stationary * committor).sum(axis=0) / stationary.sum(axis=0))
    with pytest.raises(md.InputError, match="Pass the chain on which"):
        md.plot.committor(chain, committor[1:])


def test_modes_and_memberships_are_lines_over_labels():
    chain = md.MarkovChain([[0.9, 0.1, 0], [0.5, 0, 0.5], [0, 0.1, 0.9]], {"site": ["a", "b", "c"]})
    modes, memberships = md.compute_eigenvectors(chain, 3), md.find_metastable_sets(chain, 2)
    for ax, expected in [
        (md.plot.eigenvectors(chain, modes), modes.right[:, 1:]),
        (md.plot.metastable_sets(chain, memberships), memberships),
    ]:
        assert np.transpose([line.get_ydata() for line in ax.lines]) == pytest.approx(expected)
        assert [label.get_text() for label in ax.get_xticklabels()] == ["a", "b", "c"]


def test_timescales_has_one_line_for_each_mode():
    table = md.estimate_timescales(np.random.default_rng(0).binomial(1, 0.1, 2000).cumsum() % 3, [1, 2], 2)
    lines = md.plot.timescales(table).lines
    assert np.transpose([line.get_ydata() for line in lines]).ravel() == pytest.approx(table["timescale"])
