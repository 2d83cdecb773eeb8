"""What room is left, which nodes to add, and which can go. Pure, like `berth.whatif`."""
