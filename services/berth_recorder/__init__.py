"""The recorder: stores the log in Postgres, and publishes the decision feed."""
