"""What every call returns, and how it is saved."""
