# berth strategy apply examples/strategies.yaml
# Where two strategies match one process, the later wins.
strategies:
  # Every process of the batch pods gets a long time slice.
  - name: batch
    execution_time: 40000000  # nanoseconds: 40 ms
    selectors:
      - {key: tier, value: batch}

  # nginx, but not its exporter, runs ahead of everything else.
  - name: web
    priority: 1
    execution_time: 5000000
    selectors:
      - {key: app, value: web}
    command_regex: ^nginx$
