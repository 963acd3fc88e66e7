"""Model metadata: names, limits, thinking modes and prices."""
