"""A folder for `sys.path`, which multiprocessing hands to the interpreters that it starts."""
