"""The readers of measured materials and of tables of measurements."""
