"""Effects between the species of a reaction network."""
