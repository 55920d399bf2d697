"""The HTTP interface: the dashboard, and the SQL, health and metrics endpoints of a running monitor."""
