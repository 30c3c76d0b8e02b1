"""A schedule for jobs whose durations and deadlines are known, on as few GPUs as will do.

read     case, requests, fleet, reservations    files become a `Problem`
solve    planner                                the place to start reading
         seed, search, repair, board            good schedules, found greedily
         bounds, model, starts                  what no schedule can beat; better ones from HiGHS
show     report, terminal, page, annotate
"""
