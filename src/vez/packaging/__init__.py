"""What puts vez into a cluster, and takes it out again.

choose   values, slots              what an administrator can choose, and where that goes
define   objects, shapes, rights    every object, once
write    plain, chart               the slots filled in, or as Helm's templates
remove   uninstall, stopping        the steps in order, and the end of the controller
         shelving, marks, gates     the conversion webhook; finalizers and pods' gates; gates in templates
"""
