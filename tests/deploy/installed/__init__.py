"""The parts of test_installed.py, which share one running system."""
