"""These steps read images back and measure them."""
