"""The leader's writes that can wait, and so give way to admissions.

chores                         the paced queue that each of them goes through
queue_status                   the status and finalizers of queues, cohorts and flavors
events                         Kubernetes events
queue_reports, forecaster      the QueueReports, and the process that makes them
memory_store, memory_format    the PolicyMemory: when it is saved, and what is in it
retention                      deletes finished Workloads
overwriter                     replaces an object that is the controller's alone
"""
