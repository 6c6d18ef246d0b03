"""Virtual time, network and disk, and the guardian's process on top of them."""
