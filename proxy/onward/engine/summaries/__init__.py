"""Summary calls in the proxy.

`jobs` runs them in the background, and `upstream_calls` builds and sends the requests.
"""
