"""What the tests of all GPU plugins share."""
