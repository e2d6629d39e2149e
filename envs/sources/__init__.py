"""From an ENV, as the user names it, to a connected `Environment`. Start at `connect.py`.

A package here imports only those below it:

    connectors/   one for each kind of ENV: how it is recognised, and how it is opened
    classes/      a Python class in the user's process, as sessions
    servers/      connecting to a server, whichever connector found its address
    discovery/    what a server speaks, which tasks it has, and which values its action takes
    transports/   a `Session` over a WebSocket, MCP, HTTP, or in this process
"""
