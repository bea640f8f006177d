"""What people see: charts, the explorer, listings and reports."""
