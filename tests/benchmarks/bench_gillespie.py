"""Gillespie sampling beside rebop, for ensembles and single runs.

Each line gives the elapsed time, with markovdce on two threads for ensembles, and the ratio of the CPU times.
"""

import time

import numpy as np
from harness import DEFAULTS, BenchmarkSkipped, format_speedup, run_benchmarks

import markovdce as md

OUTPUT_COUNT = 100


def build_gene_expression(gene_count=1):
    """Return reactions (reactants, products, rate constant) and a start. Each protein represses the next gene."""
    reactions = []
    for index in range(gene_count):
        gene, mrna, protein, bound = (f"{name}{index}" for name in ("gene", "mrna", "protein", "bound"))
        reactions += [([gene], [gene, mrna], 10), ([mrna], [], 1), ([mrna], [mrna, protein], 10), ([protein], [], 0.2)]
        if gene_count > 1:
            pair = [gene, f"protein{(index - 1) % gene_count}"]
            reactions += [(pair, [bound], 0.01), ([bound], pair, 1)]
    return reactions, {f"gene{index}": 1 for index in range(gene_count)}


EPIDEMIC = [(["S", "I"], ["I", "I"], 1e-4), (["I"], ["R"], 0.01)], {"S": 999, "I": 1}
# The reactions and the start, the final time, the size of the ensemble, and the species whose means are compared.
CASES = {
    "gene expression": (*build_gene_expression(), 500, 100, "protein0"),
    "epidemic among 1,000": (*EPIDEMIC, 250, 1000, "R"),
    "ring of 10 genes, 60 reactions": (*build_gene_expression(10), 100, 32, "protein0"),
}


def time_runs(*functions, repeats=3):
    """Return the minimum elapsed time, the minimum CPU time and the result of each function, after one warm-up."""
    results, seconds = [function() for function in functions], np.full((len(functions), 2), np.inf)
    for _ in range(repeats):
        for index, function in enumerate(functions):
            start = np.array([DEFAULTS["clock"](), time.process_time()])
            function()
            seconds[index] = np.minimum(seconds[index], [DEFAULTS["clock"](), time.process_time()] - start)
    return [(*row, result) for row, result in zip(seconds, results, strict=True)]


def compare_with_rebop(reactions, start, until, repetitions, name, goal):
    try:
        import rebop
    except ImportError:
        raise BenchmarkSkipped("rebop is not installed") from None
    peer = rebop.Gillespie()
    for reactants, products, rate in reactions:
        peer.add_reaction(rate, reactants, products)
    texts = {f"r{k}": f"{' + '.join(a)} -> {' + '.join(b)} @ {rate}" for k, (a, b, rate) in enumerate(reactions)}
    network, times = md.ReactionNetwork(texts, start=start), np.linspace(0, until, OUTPUT_COUNT + 1)
    options = {"method": "gillespie", "repetitions": repetitions, "n_jobs": min(repetitions, 2)}
    (seconds, cpu_seconds, table), (peer_seconds, peer_cpu_seconds, runs) = time_runs(
        lambda: network.simulate(times, **options),
        lambda: [
            peer.run(start, until, OUTPUT_COUNT, rng=seed, sparse=len(reactions) > 10) for seed in range(repetitions)
        ],
    )
    finals = table[name].to_numpy()[OUTPUT_COUNT :: OUTPUT_COUNT + 1], np.array([run[name][-1] for run in runs])
    if repetitions > 1:
        assert abs(finals[0].mean() - finals[1].mean()) < 4 * np.sqrt(np.var(finals, axis=1).sum() / repetitions)
    cpu_text = f"CPU {cpu_seconds:.3g} s, {peer_cpu_seconds / cpu_seconds:.3g}x less"
    return f"{format_speedup(seconds, peer_seconds, 'rebop', goal)}; {cpu_text}"


def benchmark_ensembles():
    return "".join(f"\n  {case[3]} runs, {title}: {compare_with_rebop(*case, 2)}" for title, case in CASES.items())


def benchmark_single_runs():
    lines = (f"{title}: {compare_with_rebop(*case[:3], 1, case[4], 1)}" for title, case in CASES.items())
    return "".join(f"\n  {line}" for line in lines)


if __name__ == "__main__":
    run_benchmarks(benchmark_ensembles, benchmark_single_runs)
