"""What a vehicle's control units say about themselves: trouble codes, lamps, and sensors that have failed."""
