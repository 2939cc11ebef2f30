"""Statistics of samples: errors, stopping rules and mixing tests. Nothing here depends on the kind of system."""
