"""Should we buy more GPUs? The answer comes from replays alone, and claims only what was replayed.

A `case` is the jobs, the fleet and the `goals`. A `setting` is one thing to try on it, and a `trial` its replay. The
`study` says which trials it wants next, given those that are done, and the `runner` plays them until time is up.
`findings`, `trust` and `verdict` read the trials into a `report`, which `tables` and `page` put into words.
"""
