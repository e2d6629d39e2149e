"""From episodes to a gradient: advantages, rows, and the learner."""
