"""The implementations: ours, the peers and the user's, each bound to a case's arrays as a `Call`."""
