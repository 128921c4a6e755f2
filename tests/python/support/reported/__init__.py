"""The witnesses of the faults in tests/plugins/reported, a module for each set."""

from reported import first_set, second_set, third_set

FAULTS = first_set.FAULTS + second_set.FAULTS + third_set.FAULTS
