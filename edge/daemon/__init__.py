"""`roadwatch run`: one loop that reads ports and scores, and around it all that must never hold that loop up."""
