"""How effects are computed: one package for each backend."""
