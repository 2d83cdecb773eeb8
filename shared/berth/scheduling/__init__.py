"""The queue and the engine together, with no I/O and no clock. The core and a backtest run it."""
