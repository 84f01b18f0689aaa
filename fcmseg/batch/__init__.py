"""From a command's arguments to finished files.

A `Request` says what was asked for. `inputs` finds the files, `plan` settles every name and makes
one `Job` for each input, and `runner` runs the jobs and yields their reports in input order.
"""
