"""What a user's own code needs to be a reference: checks, random numbers, and the truth under noise."""
