"""Prices, and what calls cost beside what they would have cost otherwise.

Costs are worked out in *tokens of plain input*, in which every other kind of token is priced as a ratio. That unit is
all that a policy needs, and it also serves for a model whose price in dollars is not known.

    prices             `Prices` for one model, from the settings, the `price_table` or the defaults
    cache_model        what a provider's prompt cache would have served to a prompt of another size
    baseline           what a recorded call would have cost without Onward; `agent_compaction` is its second step
    simulation         what a thread would have cost under a policy; `onward replay` uses this too
    forecast           that simulation of `--policy save`, over recorded sizes
    session_costs      all of the above for one session's events
    totals             sums of costs; `responses` has their JSON form
    report             the costs of all stored sessions
"""
