"""What people see. It renders a report's plain dictionary, and knows nothing of how that came about."""
