"""Devices, processes, files, and the CPU fast paths."""
