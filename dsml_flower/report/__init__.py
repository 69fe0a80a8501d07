"""What people see of a study: its contents, and their views as JSON, in a terminal and on a page.

It knows no method. A method or an analysis adds its own results as a `Section`.
"""
