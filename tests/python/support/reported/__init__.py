"""The witnesses of the faults in tests/plugins/reported, a module for each set."""
