"""The commands. Each is a function that takes the parsed arguments and returns an exit code.

`onward.cli.main` imports only the module of the command that is being run, so that a quick command starts quickly.

    serve         serve
    run/          run
    status        status
    sessions      sessions, show, compact, forget and export
    savings       savings
    replay/       replay
    store_admin   key, encrypt and limits
    agent_setup   setup and mcp
    doctor        doctor
    demo/         demo
"""
