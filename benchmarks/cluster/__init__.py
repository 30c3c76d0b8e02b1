"""Times a queue controller on a real API server, through the API alone. The nodes are virtual, and no pods are made.

__main__   the command, and its table of results
scenarios  the phases of the load, cold-start and soak scenarios, and what each one times
hard       the hard scenario, with its queues and backlogs
dashboard  the dashboard scenario
driver     makes the writes of the users and of the Job controller
tracker    follows which jobs run, and notices an overbooked node
process    starts, stops and measures the controller's process
stalls     finds the longest pause of the controller's event loop
metrics    reads the API server's counts of writes and webhook calls
webhook    times direct calls to the controller's webhook
manifests  the nodes, queues and Jobs
"""
