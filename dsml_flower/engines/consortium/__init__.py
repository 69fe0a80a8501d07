"""A consortium: invitations and keys, the coordinator's one port, and sites that stay warm and call outwards."""
