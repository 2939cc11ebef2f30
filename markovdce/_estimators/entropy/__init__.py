"""Differential entropies from many samples in independent groups, with an estimate of the bias."""
