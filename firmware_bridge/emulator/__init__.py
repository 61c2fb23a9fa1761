"""Playing logs down a pseudo-terminal or a serial adapter, as a device would send them."""
