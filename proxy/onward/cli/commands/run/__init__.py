"""`onward run`: runs one agent or command behind proxies of its own.

Two processes take part. `command` is the foreground process, which starts the agent and waits for it. `host` is a
detached process that holds the proxies. `protocol` has the messages between the two, and `summary` the lines about the
run that are printed at its end.
"""
