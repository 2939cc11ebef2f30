import math

import pytest
from scipy import stats

import markovdce as md

MAP = 'kind = "map"\nupdate.x = "x/2 + xi"\n'
SDE = 'kind = "sde"\ndrift = {x = "-k*x", y = "x"}\ndiffusion = {x = 1, y = "k"}\n'


@pytest.fixture
def load_model(tmp_path):
    def load_model(text):
        (tmp_path / "m.toml").write_text(text, "utf-8")
        return md.load(tmp_path / "m.toml")

    return load_model


@pytest.mark.parametrize(
    ("text", "model"),
    [
        (
            'kind = "linear_sde"\ndrift = [[-1, "1/4"], [0, -1]]\nnoise = [1, 2]\nvariables = ["a", "b"]',
            md.LinearSDE([[-1, 0.25], [0, -1]], [1, 2], ["a", "b"]),
        ),
        (
            'kind = "VAR"\ncoefficients = [[[0.5]], [[0.2]]]\nnoise = [[1]]\nstart.x = 3',
            md.VAR([[[0.5]], [[0.2]]], [[1]], start={"x": 3}),
        ),
        (
            SDE + 'parameters.k = 2\ncorrelation.x.y = 0.5\nbounds.x = [0, inf]\nperiodic.y = [0, "2*pi"]',
            md.SDE(
                {"x": "-k*x", "y": "x"},
                {"x": 1, "y": "k"},
                {"k": 2},
                correlation=0.5,
                bounds={"x": (0, None)},
                periodic={"y": (0, 2 * math.pi)},
            ),
        ),
        (
            'kind = "ode"\ndrift = {x = "-x", y = 1}\nparameters.k = 2\nstart = {x = "norm(1, 0.1)", y = "exp(k)"}',
            md.ODE({"x": "-x", "y": 1}, {"k": 2}, {"x": stats.norm(1, 0.1), "y": math.exp(2)}),
        ),
        (MAP + 'noise.xi = "t(5, scale=1/2)"', md.Map({"x": "x/2 + xi"}, {"xi": stats.t(5, scale=0.5)})),
        (MAP + 'noise.xi = "scipy.stats.norm"', md.Map({"x": "x/2 + xi"}, {"xi": stats.norm()})),
        (
            MAP + 'noise.xi = {law = "poisson", mu = 2}',
            md.Map({"x": "x/2 + xi"}, {"xi": stats.poisson(mu=2)}),
        ),
        (
            'kind = "reactions"\nreactions.decay = "A -> @ k"\nparameters.k = 2\nstart.A = 5',
            md.ReactionNetwork({"decay": "A -> @ k"}, {"k": 2}, {"A": 5}),
        ),
        (
            'kind = "scm"\nequations.x = "2*u"\nnoise.u = "uniform()"',
            md.SCM({"x": "2*u"}, {"u": stats.uniform()}),
        ),
    ],
)
def test_read_toml_matches_constructor(load_model, text, model):
    assert repr(load_model(text)) == repr(model)


def test_read_toml_keeps_integer_distribution_parameters(load_model):
    assert set(load_model(MAP + 'noise.xi = "binom(3, 1)"').simulate([1]).x) == {3}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('kind = "sde"\ndrift.x = "-x"', "needs the key 'diffusion'"),
        (SDE + "parameter.k = 2", "Did you mean 'parameters'"),
        (SDE + "[parameters]\nk = 2\nstart = {x = 1}", r"'start' is inside \[parameters\]"),
        (SDE + 'parameters.k = "fast"', "symbol 'fast' in 'k' of `parameters`"),
        (SDE + "parameters.k = 2020-01-01", "parameter 'k'.*must be a number"),
        (SDE + "parameters.k =\xa02", r"line 4.*=\\xa02"),
        (SDE, "Unknown symbol 'k' in the drift of 'x'"),
        (MAP + 'noise.xi = "normal(0, 1)"', "Unknown distribution 'normal'.*Did you mean 'norm'"),
        (MAP + 'noise.xi = "norm(sigma=1)"', "It takes loc, scale"),
        (MAP + 'noise.xi = "norm(scale=-1)"', "not valid"),
        (MAP + "noise.xi = \"__import__('os')\"", "Unknown distribution '__import__'"),
        (MAP + "noise.xi = 0.5", "as a string"),
        (MAP + 'noise.xi = {law = "norm", scale = [1, 2]}', "single numbers"),
        ('kind = "ode"\ndrift = ["-x"]', "must map names to values"),
    ],
)
def test_read_toml_reports_errors_in_equations(load_model, text, message):
    with pytest.raises(md.InputError, match=f"m.toml: .*{message}"):
        load_model(text)
