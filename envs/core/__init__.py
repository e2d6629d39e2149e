"""Records, errors and the rules for observations, tasks and scores. Nothing here connects to an environment."""
