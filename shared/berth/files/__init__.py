"""Reads the YAML and JSON that users write.

Every scalar comes back as its source text and nulls are left out, so `cpu: 0.5` and
`version: 1.10` mean what they say. Whoever knows a field's type converts it.
"""
