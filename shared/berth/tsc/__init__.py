"""KubeVirt's rules for the frequency of the time-stamp counter (TSC), in Hz throughout. No I/O."""
