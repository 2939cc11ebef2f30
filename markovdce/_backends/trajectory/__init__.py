"""Effects on models without noise, from their trajectories and sensitivity equations."""
