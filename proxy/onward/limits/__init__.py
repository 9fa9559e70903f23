"""Finding out how much a model can take.

A window comes from the first of these that knows it: the settings, the model's own server (`discovery`), and a bundled
table of hosted models (`table`). The provider's errors can then lower it. `registry` combines these sources, and keeps
what is known of each model. `probe` sends the questions.

Ollama needs more, since each call has a window of its own and a prompt that exceeds it is cut without an error.
`ollama` finds that window, and `truncation` turns the cut into an error.
"""
