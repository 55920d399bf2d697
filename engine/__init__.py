"""The statistics: state store, likelihoods, fits, tests, windows, alerts and the simulator. No I/O."""
