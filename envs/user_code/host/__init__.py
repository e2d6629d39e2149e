"""What runs in the user's process.

That process may be another Python, and its `envs` may be the user's. So this package is loaded under another name,
imports its own modules relatively, and imports nothing else of envlab. It needs only the standard library of Python
3.10, apart from the library that the user's class is built on.
"""
