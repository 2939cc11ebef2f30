"""The last choice of "auto" on a network with many molecules: means from the rate equations."""
