"""The `.norm` namespaces. Their methods check nothing and compute nothing: they name and forward."""
