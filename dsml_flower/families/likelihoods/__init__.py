"""Each family's loss and derivatives over one site's rows. They need NumPy only."""
