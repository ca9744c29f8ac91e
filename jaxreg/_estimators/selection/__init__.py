"""Model selection from a formula. This file is read by `import jaxreg`, so it imports nothing."""

# Public names, and their modules relative to `jaxreg._estimators`.
LAZY: dict[str, str] = {}
# Public functions of arrays that hand a formula to their namesake in such a module.
FORMULA_FORMS: dict[str, str] = {}
