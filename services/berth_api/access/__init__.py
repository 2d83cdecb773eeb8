"""Who may call the api."""
