"""What describes a wrapped routine: its name, its fields, its tolerance and its rows."""
