"""What people see: tables of text, plots and progress bars."""
