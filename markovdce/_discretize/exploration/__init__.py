"""Pilot simulations that find the domain of a grid."""
