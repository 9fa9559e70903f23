"""What is particular to each known agent, as one profile a file."""
