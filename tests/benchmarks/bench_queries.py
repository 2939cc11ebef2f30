"""`query` and `has_natural_effect`."""

import numpy as np
from harness import format_slowdown, format_speedup, get_reference_path, run_benchmarks, time_functions
from support.systems import make_boolean_network

import markovdce as md


def benchmark_alarm():
    network = md.load(get_reference_path("bayes/alarm.bif"))
    from pgmpy.inference import VariableElimination

    do, given = {"CO": "LOW", "VENTLUNG": "ZERO"}, {"HRBP": "HIGH"}
    (seconds, distribution), (baseline_seconds, factor) = time_functions(
        lambda: md.query(network, ["BP"], do=do, given=given),
        lambda: VariableElimination(network.do(list(do))).query(["BP"], do | given, show_progress=False),
        repeats=30,
    )
    np.testing.assert_allclose(distribution.to_numpy(), factor.values, atol=1e-7)
    return format_speedup(seconds, baseline_seconds, "pgmpy", 10)


def compare_horizons(compute):
    chain = md.MarkovChain.from_mechanisms(*make_boolean_network(12, 0.05))
    (long, _), (short, _) = time_functions(lambda: compute(chain, 1000), lambda: compute(chain, 100))
    return format_slowdown(long, short, "100 steps", 15)


def benchmark_long_query():
    return compare_horizons(lambda chain, t: md.query(chain, [("n0", t)], do={("n1", 0): 1}, given={("n2", t // 2): 0}))


def benchmark_long_verdict():
    return compare_horizons(lambda chain, t: md.has_natural_effect(chain, source=("n1", 0), target=("n0", t)))


if __name__ == "__main__":
    run_benchmarks(benchmark_alarm, benchmark_long_query, benchmark_long_verdict)
