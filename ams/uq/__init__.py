"""The statistics that the services need. Those of a rank are in core/csrc/uq/."""
