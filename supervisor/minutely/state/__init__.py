"""The small files under state/. The idle tick imports this package, so it must import nothing slow."""
