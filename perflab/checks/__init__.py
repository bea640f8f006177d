"""Is a result right, and if not, what is the fault?"""
