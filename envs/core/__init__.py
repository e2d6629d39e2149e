"""Records, errors, the Session and Policy protocols, and the rules for observations, tasks and scores.

Nothing here connects to an environment. Begin with records.py, and then scoring.py.
"""
