"""What predicts, and the model file. Knows no Flower."""
