"""Systems defined by equations: linear systems, nonlinear equations, reaction networks and structural models."""
