"""From overrides to a frozen `RunConfig`, and from that to objects."""
