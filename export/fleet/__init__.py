"""The operator's side of updates: a signed repository of releases, and the reports that come back."""
