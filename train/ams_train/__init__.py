"""The trainer: splits rows, fits a model and calibrates it. Start reading at job.py."""
