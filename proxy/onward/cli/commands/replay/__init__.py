"""`onward replay`. `command` finds the logs and passes them to `onward.replay`, and `text` words the reports."""
