"""What puts vez into a cluster, and takes it out again.

values                       what an administrator can choose
objects, roles, pods         every object, once, with a slot wherever a choice goes
plain, chart                 the slots filled in, or written as Helm's templates
uninstall, stopping, gates   leaving nothing behind that blocks
"""
