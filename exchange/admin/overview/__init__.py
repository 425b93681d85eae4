"""The overview, the trace and verifications: is it flowing, and where did a message go?"""
