"""Cycling the power of bare metal through its BMC."""
