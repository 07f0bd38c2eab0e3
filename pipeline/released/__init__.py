"""Released functions, methods and classes whose form has no match today, written in terms of what replaced them.

Nothing else in the package imports these. `moved.py` hands them to programs that ask for their old names.
"""
