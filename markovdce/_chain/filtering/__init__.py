"""The forward filter: predictions from the entire past of some variables of a stationary chain."""
