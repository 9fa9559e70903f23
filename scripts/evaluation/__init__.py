"""Measures what a real model remembers of a long conversation, and what that costs. See docs/evaluation.md.

Each generated conversation is played to the model in three *arms*, which differ only in what the model is sent.

    vocabulary      the words from which conversations are made
    questions       what is planted in a conversation, what is asked about it, and how a reply is graded
    conversations   seeded chats and tool loops
    client          calls to a chat completions API, and the errors that end them
    bill            the calls, tokens and cost of an arm
    arms            the full history, truncation, and Onward
    trial           one conversation in one arm
    estimate        the expected cost, before any call is made
    report          the results, as tables or JSON
    command         the command line
"""
