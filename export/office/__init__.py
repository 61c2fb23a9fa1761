"""`roadwatch office`: the broker, the collector, the live pages, the messages and the repository, in one command."""
