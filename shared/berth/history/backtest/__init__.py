"""`berth backtest`: a range of the history, scheduled again under another configuration.

The range is read twice. `recorded.py` learns each pod's lifetime, which the second reading needs
before the log tells it. `simulation.py` then gives the same arrivals to the core's own scheduler.
A `Tally` follows each reading, so both sides are measured by the same code.
"""
