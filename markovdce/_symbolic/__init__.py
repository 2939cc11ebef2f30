"""Expression trees: parsing, differentiation and code generation."""
