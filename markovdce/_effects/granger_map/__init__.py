"""Local Granger causality of a nonlinear SDE."""
