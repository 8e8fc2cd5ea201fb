"""The two papers' other tables and figures."""
