"""What every service needs in order to run: settings, health, logs, metrics and retries."""
