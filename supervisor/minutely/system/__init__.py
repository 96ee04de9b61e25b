"""Every call that depends on the operating system. Nothing here knows about jobs or sites.

The modules at this level are the interface. Each holds what is common, and takes the rest from its namesake
in posix/ or windows/.
"""
