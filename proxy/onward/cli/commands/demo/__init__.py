"""`onward demo`: a long run that fails directly and finishes through Onward.

`command` runs the agent and the real proxy. `script` is the scripted model and the results of the agent's tools.
"""
