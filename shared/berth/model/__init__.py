"""What Berth knows, as frozen structs: scheduling fields only, and no I/O.

These structs are stored in the log and the history. A field may be added with a default; none
may be renamed, retyped or removed.
"""
