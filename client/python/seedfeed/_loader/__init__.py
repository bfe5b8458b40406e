"""The DataLoader, its iterator, and the objects to which it delegates."""
