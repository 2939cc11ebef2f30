"""The sampled transfer entropy of the entire past."""
