"""Prices, and what calls cost beside what they would have cost without Onward."""
