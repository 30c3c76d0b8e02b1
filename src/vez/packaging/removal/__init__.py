"""`vez uninstall`, in the order of its steps.

uninstall   the steps, and the report
barrier     a migration that is under way, which forbids it
stopping    the end of the controller
shelving    the CRDs' conversion webhook
gates       gates in jobs' templates
marks       finalizers, and the gates of pods
"""
