"""The checks of `ams doctor`."""
