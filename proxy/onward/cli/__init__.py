"""The `onward` command line.

main           the grammar of every command, and the exit codes
commands/      the commands themselves, grouped by topic
output         printing text, JSON and tables safely
formatting     the wording of times, sessions' states and costs, which several commands share
store_access   opening the store without a running proxy
providers      which upstream belongs to which provider's environment variables
"""
