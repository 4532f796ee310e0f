"""Writing a model in a form that loads without this package, where it has one."""
