"""A connected environment, the one episode loop, and the policies that need no model.

episode.py      one episode, a turn at a time: reset, act, recover by replay, end and score
lockstep.py     the loop that drives any number of episodes, and waits out an outage
blame.py        whether a refusal or a closed session is the action's fault or the server's
environment.py  what is known of a connected environment
pool.py         its sessions
baselines.py    random, scripted and oracle policies, and the search for the best blind one
"""
