"""The search over delays: sparse regressions of each target on the past of all variables."""
