"""Pure decisions: counts in, posteriors, regret and weights out. No client, clock or log."""
