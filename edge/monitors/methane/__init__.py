"""The methane monitor: a level against the running background, plume events, and the F-OE classifier's level."""
