"""The probe, which learns what a reference is like by evaluating it."""
