"""Answers as text, one subject a module. No control character reaches the terminal."""
