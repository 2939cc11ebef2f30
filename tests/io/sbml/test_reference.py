"""The SBML Test Suite's cases, and two models from BioModels."""

import numpy as np
import pandas as pd
import pytest

import markovdce as md

SEMANTIC = [1, 3, 7, 21, 23, 25, 27, 33, 38, 51, 54, 56, 57, 60, 586, 604, 643, 686, 697, 733, 998, 1061]


def load_case(reference, directory, number):
    stem = reference / "sbml" / directory / f"{number:05}"
    with open(f"{stem}-settings.txt") as file:
        settings = {key: value.strip() for key, _, value in (line.partition(":") for line in file)}
    return md.load(f"{stem}-sbml-l3v2.xml"), settings, f"{stem}-results.csv"


@pytest.mark.parametrize("number", SEMANTIC)
def test_simulate_matches_semantic_cases(reference, number):
    model, settings, results = load_case(reference, "semantic", number)
    expected = pd.read_csv(results).rename(columns=str.strip)
    times, amounts = expected.iloc[:, 0], settings["amount"].replace(",", " ").split()
    runs = {flag: model.simulate(times, amounts=flag) for flag in (False, True)}
    for name in settings["variables"].replace(",", " ").split():
        np.testing.assert_allclose(
            runs[name in amounts][name],
            expected[name],
            float(settings["relative"]),
            float(settings["absolute"]),
        )


@pytest.mark.parametrize(("number", "construct"), [(39, "algebraic rules"), (939, "delay functions")])
def test_read_sbml_rejects_unsupported_cases(reference, number, construct):
    with pytest.raises(md.InputError, match=f"SBML {construct} are not supported"):
        md.load(reference / f"sbml/unsupported/{number:05}-sbml-l3v2.xml")


@pytest.mark.parametrize(("name", "clamps"), [("free", {}), ("clamp_Fru", {"Fru": 0}), ("clamp_Glu", {"Glu": 160})])
def test_simulate_maillard_matches_reference(reference, values, name, clamps):
    entry = values[f"maillard.melanoidin.{name}"]
    run = md.load(reference / entry["file"]).do(clamps).simulate([100])
    assert run["Melanoidin"].item() == pytest.approx(entry["value"], rel=1e-8)


def test_simulate_repressilator_matches_reference(reference, values):
    entry = values["repressilator.t100"]
    run = md.load(reference / entry["file"]).simulate([100], amounts=True)
    assert run[["PX", "PY", "PZ", "X", "Y", "Z"]].iloc[0].tolist() == pytest.approx(entry["value"], rel=1e-7)


@pytest.mark.parametrize("number", [1, 11, 20, 30, 37])
def test_propagate_matches_published_stochastic_cases(reference, number):
    model, _, results = load_case(reference, "stochastic", number)
    expected, chain = pd.read_csv(results, dtype=str), md.discretize(model)
    distributions = [chain.start]
    for time_step in np.diff(expected["time"].astype(float)):
        distributions.append(chain.propagate(distributions[-1], time_step))
    for column in expected.columns[1:]:
        name, moment = column.split("-")
        for distribution, text in zip(distributions, expected[column], strict=True):
            # Some published deviations are roots of a variance that was first rounded to 6 or 7 digits.
            roots = [float(f"{distribution.variance(name):.{digits}g}") ** 0.5 for digits in (6, 7, 17)]
            computed = [distribution.mean(name)] if moment == "mean" else roots
            assert float(text) in [round(value, len(text.partition(".")[2])) for value in computed]


@pytest.mark.parametrize(("number", "name"), [(30, "P"), (1, "X"), (20, "X")])
def test_propagate_matches_exact_stochastic_cases(reference, values, number, name):
    chain = md.discretize(load_case(reference, "stochastic", number)[0])
    distribution = chain.propagate(chain.start, 50)
    expected = values[f"dsmts.{number:05}"]["value"]
    assert [distribution.mean(name), distribution.variance(name) ** 0.5] == pytest.approx(expected, rel=1e-11)
