"""What the tests share: made-up tables, independent answers, and ways to run the product."""
