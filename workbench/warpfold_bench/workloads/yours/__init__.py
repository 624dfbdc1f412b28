"""The user's own op: how it is declared, how it is run, and how far from its reference a result may be."""
