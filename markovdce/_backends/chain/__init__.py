"""Effects on a Markov chain, by propagating distributions."""
