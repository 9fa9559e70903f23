"""Resolves the parts of a Responses request that the provider holds, so that the call can be planned as usual.

- `memory`: the responses and output items that have passed through, or that have been fetched.
- `chains`: rebuilds the history behind a `previous_response_id`.
- `fetching`: asks the provider for the responses of a chain that are not in memory.
- `items`: makes the provider's items fit to be sent back.
- `references`: reads each `item_reference` as the item that it names, or else finds its size.
- `recording`: adds what a reply brings to the memory.
"""
