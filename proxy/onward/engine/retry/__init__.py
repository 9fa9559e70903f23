"""Chooses the view for a second attempt after the provider has rejected the first.

`attachments` handles a refused attachment, `overflow` a request that was too large, and `fallback` a request whose form
the provider would not accept.
"""
