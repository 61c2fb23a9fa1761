"""The air-pressure fault flag: its recipes, their cost on unseen rows, and the report."""
