"""The highest rate at which an inference server answers both on time and correctly.

`tasks`, `graders` and `arrivals` say what to send and when. `protocol` sends one request, `driver` a schedule of them,
and `senders` spreads it over processes. `verdicts` judges a run, `curves` and `slots` estimate the limit from the runs
so far, and `search` picks the next; those four do no I/O. `measure` ties them together into a `result`.
"""
