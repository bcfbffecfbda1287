"""Selection, fitting, calibration and export. Read round.py first."""
