"""What training hands to an optimizer."""
