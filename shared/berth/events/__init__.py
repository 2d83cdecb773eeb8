"""What the log holds, and the pure folds over it. No I/O."""
