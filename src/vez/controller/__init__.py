"""The controller: Kubernetes objects become calls on the engine, and its decisions become writes.

    watch    mirror                     what the API server holds
    decide   leader, books, ticket      keep the engine in step with the mirror, and collect its decisions
    write    lifecycle, steps, gangs    what each job needs next, one conditional write at a time
             queues, events, diary      what can wait
             reporter, forecaster       the QueueReports, and the process that makes them
             runner, chores             when each of these runs
    pure     translate, transitions, templates, pinning, patches, recollection, jobs
    serve    service, standby           a replica, in charge or not
             install, endpoint, webhooks, certificate, metrics

Import the module that you need: the package itself loads nothing.
"""
