"""Puts generated clusters and pods to Berth's engine and to the real kube-scheduler.

A run first records a transcript: objects as the API server returned them, and what kube-scheduler
answered. `judge` then replays it through the engine, so one recording can judge many engines.
"""
