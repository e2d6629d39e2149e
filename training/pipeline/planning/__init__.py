"""`train.credit = "auto"`: measures the environment without a model, and chooses how to train on it.

sample.py   a few random episodes, and what they show
memory.py   whether the model needs to see earlier turns
sizes.py    how many tasks and tries fill a step
plan.py     puts the choices together, each with its reason
"""
