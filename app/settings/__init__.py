"""Every setting, declared once for the Python API, the command line and the configuration file."""
