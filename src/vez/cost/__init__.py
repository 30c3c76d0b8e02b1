"""Where the GPU-hours and the money went, and what a verified result cost.

`runs_file` and `recorded` fill the `books`, and `results_file` and `services` add what the jobs produced. The `ledger`
measures each run within a window, and sums any grouping of them into `figures`. `report` puts those together, and
`summary`, `spreadsheet` and `page` write it out.
"""
