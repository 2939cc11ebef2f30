"""The reader of TOML models."""
