"""Why a pod is where it is, or waits: pure functions of an Engine. No I/O."""
