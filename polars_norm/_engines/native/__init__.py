"""The engine for values that are not here yet: native Polars expressions."""
