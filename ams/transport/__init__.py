"""How frames reach the stagers, and models the ranks."""
