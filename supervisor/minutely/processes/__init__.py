"""Slots, workers, services, and the pass that the tick and the supervisor make over them."""
