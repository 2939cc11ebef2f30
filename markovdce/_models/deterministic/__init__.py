"""Analysis of models without noise: solutions, sensitivities and steady states."""
