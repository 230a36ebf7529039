"""Baselines that decide after every pull or two. Each is one compiled loop, run in short spells."""
