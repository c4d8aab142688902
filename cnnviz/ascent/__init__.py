"""The one optimization loop, what it climbs and what it returns."""
