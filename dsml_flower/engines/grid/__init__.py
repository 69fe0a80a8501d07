"""What every engine shares: trips over a Flower Grid, and our handlers on a ClientApp."""
