"""Guards and attackers around a user's own env, so that their own loop works unchanged."""
