"""Text for tables, values and alerts. It imports neither Plotly nor numba."""
