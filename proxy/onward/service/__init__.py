"""The personal service: `onward serve`, started at log-in, with agents' own settings pointed at it.

The service is an ordinary proxy with a settings file that Onward writes. Each agent gets a *route* in that file, which
is a base URL that leads to one provider. The service keeps all sessions in one scope, so that they outlast the renewal
of a log-in token. In return, it answers only requests that carry its access token, which is part of each base URL.

    paths          Where the files are.
    settings_file  Creates and edits the service's settings.
    managers       Installs the service with systemd or launchd.
    probe          Asks whether an address is a running Onward.
    agents         Finds out where an agent's calls go, also when they pass through Onward.
    changes        Points an agent's settings at Onward, and remembers how to undo that.
    config_edits   Changes one value in a JSON or TOML text, with `json_edits`.
    atomic_files   Replaces a file in one step.
"""
