"""What is computed: one class for each quantifier."""
