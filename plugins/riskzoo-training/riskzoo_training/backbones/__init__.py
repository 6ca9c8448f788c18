"""Images and text as features, computed once by a frozen network."""
