"""A `Session` for each way of reaching an environment.

A server's complaints are read here, in `http_errors.py`, `websocket_errors.py` and `wording.py`, and leave this
package as typed errors.
"""
