"""Would it fit, and where would they go: functions that use up the Engine they are given."""
