"""What each site says of its columns, and the one schema that is made from that."""
