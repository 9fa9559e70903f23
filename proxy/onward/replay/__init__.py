"""`onward replay`: what Onward would have done in a past session, and what that would have cost.

report            reports on one log at a time, and keeps totals across logs; `responses` has the JSON form
logged_calls      turns a log's calls into the requests that Onward would have received
simulation        runs a policy over those requests, and estimates the usage of its views
stored_sessions   finds the record of a session that really went through Onward, which is not simulated
summariser        has a real model write the summaries, for `--upstream`
"""
