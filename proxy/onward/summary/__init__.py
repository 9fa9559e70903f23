"""Gets a summary of a history from a model.

`writer` is the one place that asks, checks the reply and asks again. `prompt` builds what the model is shown,
`transcript` writes the history as plain text, `cleaning` judges what the model wrote, and `client` sends one request
over HTTP. The instruction itself is in `prompt.txt`.
"""
