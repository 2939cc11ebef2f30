"""The public effect functions. Each passes its arguments to `dispatch.compute_effect`."""
