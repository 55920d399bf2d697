"""Sources of events and covariate tables, and the watermark that orders them."""
