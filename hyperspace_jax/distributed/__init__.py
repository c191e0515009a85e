"""Spreading work over devices, within their memory. Internal."""
