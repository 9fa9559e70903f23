"""Makes a view smaller without a summary, by shortening parts while every message keeps its place.

- `rules`: the rules that decide what a prune does with each tool result. **Add a pruning rule there.**
- `prune`: finds the results that are worth pruning, runs the rules on them, and edits the checkpoint.
- `notices`: the text that stands where a result was shortened.
- `images`: evicts images from a view that has too many bytes or images.
- `clipping`: shortens the newest step, or one giant message, when nothing else can make it fit.
"""
