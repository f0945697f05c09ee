"""Benchmarks tolka and its peers alternately in one run, on any text file. Linux only."""
