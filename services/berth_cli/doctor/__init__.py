"""What `berth doctor` checks, one subject a module."""
