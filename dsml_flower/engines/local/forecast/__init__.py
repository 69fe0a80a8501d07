"""How wide a private study's intervals are likely to be, from a rehearsal on made-up rows. It needs no data."""
