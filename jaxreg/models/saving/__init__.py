"""Models from formulas as the plain fields that docs/saving.md lists, and back.

Files outlive classes. Whatever becomes of a class, its kind and its fields must stay as they are.
"""
