"""Arrays, kernel compilation and threads, on which the rest of the engine builds."""
