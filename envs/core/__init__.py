"""Records, errors and the rules for observations, tasks and scores. Nothing here opens a connection to an environment."""
