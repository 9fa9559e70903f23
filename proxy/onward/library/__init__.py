"""Onward inside another Python program: `Compactor` makes views without a proxy, and `serving` runs the whole proxy.

The package `onward` exports both names.
"""
