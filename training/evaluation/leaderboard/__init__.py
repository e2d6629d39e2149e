"""Ranks the stored evaluations of one environment on the same tasks.

board.py       finds the runs, and chooses the one that the others must have been measured like
entrants.py    reads a run's evaluations, and says who played each
ranking.py     puts them on one scale and in order, and tests each against the leader
records.py     the result
"""
