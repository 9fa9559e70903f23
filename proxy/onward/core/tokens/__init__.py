"""Predicts how many tokens the provider will count for a view.

Onward's tokenizer is rarely the provider's. So Onward pairs its own count of each view with the count in the provider's
reply, and estimates the next view from that pair, which is a `UsageSample`. `estimator` does the arithmetic,
`calibration` keeps a session's samples, and `usage_checks` tells a credible count from a faulty one.
"""
