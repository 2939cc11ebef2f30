"""Simulation of chains of mechanisms, with 64 trajectories in each machine word."""
